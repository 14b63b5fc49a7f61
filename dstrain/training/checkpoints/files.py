"""Checkpoints that any number of ranks, at any ZeRO stage, can write and read.

Each rank writes the partitions that it holds, with no communication, and reads the spans that
it needs. docs/formats.md describes the folder.
"""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from dstrain.base.errors import DamagedError, UserError
from dstrain.base.files import checksum, read_versioned, remove, staging_path, sync, write_json
from dstrain.base.messages import log
from dstrain.model.stored import save_tensors
from dstrain.model.transformer import Transformer
from dstrain.runtime.ranks import Ranks
from dstrain.training.engine.engine import Engine

FORMAT = 1
_INDEX_NAME = "checkpoint.json"
# What has been read of an open file counts as this process's memory.
_MAPPED_ELEMENTS = 1 << 24


def list_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"step-{'[0-9]' * 9}"))


class CheckpointWriter:
    """Training goes on while a checkpoint is flushed, checksummed and published."""

    def __init__(self, folder: Path, engine: Engine, ranks: Ranks) -> None:
        self._folder, self._engine, self._ranks = folder, engine, ranks
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None

    def begin(self, step: int, state: dict[str, Any], keep: int) -> None:
        ranks, partitions = self._ranks, self._engine.distinct_partitions()
        self.finish()
        # A new name each time: NFS remembers for a while where an old one led.
        self._staging = staging_path(self._folder / ranks.first(uuid.uuid4().hex))
        self._path = self._staging / f"rank-{ranks.rank:05d}.safetensors"
        with ranks.together():
            if ranks.is_first:
                for abandoned in self._folder.glob(staging_path(Path("*")).name):
                    remove(abandoned)
                self._staging.mkdir(parents=True)
        tensors = {
            f"{kind}/{partition.name}": tensor
            for partition in partitions
            for kind, tensor in self._engine.state_of(partition).items()
        }
        write = partial(
            save_tensors, {key: each.cpu() for key, each in tensors.items()}, self._path
        )
        # The next step changes tensors in host memory, and a copy of them might not fit.
        is_copy = all(tensor.is_cuda for tensor in tensors.values())
        with self._cleaned_up_on_failure(), ranks.together():
            if not is_copy:
                write()
        spans = {partition.name: [partition.start, partition.size] for partition in partitions}
        work = write if is_copy else None, spans, state, self._folder / f"step-{step:09d}", keep
        self._thread = threading.Thread(target=self._complete, args=work, daemon=True)
        self._thread.start()

    def _complete(
        self,
        write: Callable[[], None] | None,
        spans: dict[str, list[int]],
        state: dict[str, Any],
        final: Path,
        keep: int,
    ) -> None:
        ranks = self._ranks.in_background()
        try:
            with self._cleaned_up_on_failure():
                with ranks.together():
                    if write:
                        write()
                    sync(self._path)
                    share = {"name": self._path.name, "crc32": checksum(self._path), "spans": spans}
                index = {"format": FORMAT, "state": state, "files": ranks.gather(share)}
                with ranks.together():
                    if ranks.is_first:
                        write_json(self._staging / _INDEX_NAME, index, indent=None)
                        _publish(self._staging, final, keep)
        except Exception as error:  # The training thread raises it.
            self._failure = error

    @contextmanager
    def _cleaned_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError):
            if self._ranks.is_first:
                remove(self._staging)
            raise

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def wait(self, seconds: float | None = None) -> None:
        if self._thread:
            self._thread.join(seconds)

    def finish(self) -> None:
        """All ranks must call this together."""
        with self._ranks.together(), self._ranks.progress.unhurried():
            self.wait()
            self.check()


def _publish(staging: Path, final: Path, keep: int) -> None:
    if final.exists():
        # The same step again: the tensors are the same, and only the loop's state has moved.
        index = read_versioned(final / _INDEX_NAME, FORMAT)
        write_json(
            final / _INDEX_NAME,
            index | {"state": read_versioned(staging / _INDEX_NAME, FORMAT)["state"]},
        )
        remove(staging)
        return
    sync(staging)
    staging.rename(final)
    sync(final.parent)
    for old in list_checkpoints(final.parent)[:-keep]:
        # Renamed first, so that a half-deleted folder never looks like a checkpoint.
        remove(old.rename(staging))


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        index = read_versioned(path / _INDEX_NAME, FORMAT)
        self.state: dict[str, Any] = index["state"]
        self._files: list[dict[str, Any]] = index["files"]

    def verify(self, ranks: Ranks) -> None:
        for file in ranks.share(self._files):
            if checksum(self.path / file["name"]) != file["crc32"]:
                raise DamagedError(f"{self.path / file['name']} is truncated or altered")

    def load_weights(self, model: Transformer) -> None:
        self._read(
            [
                (weight.detach().view(-1), "weight", name, 0)
                for name, weight in model.named_parameters()
            ]
        )

    def weight(self, name: str, shape: torch.Size) -> Tensor:
        whole = torch.empty(shape)
        self._read([(whole.view(-1), "weight", name, 0)])
        return whole

    def load_optimizer_state(self, engine: Engine) -> None:
        self._read(
            [
                (tensor, kind, partition.name, partition.start)
                for partition in engine.partitions
                for kind, tensor in engine.state_of(partition).items()
                if kind != "weight"
            ]
        )

    def _read(self, wanted: list[tuple[Tensor, str, str, int]]) -> None:
        """Fill each flat tensor with its kind of state of a weight, from a start on."""
        for file in self._files:
            with ExitStack() as opened:
                stored, mapped = None, 0
                for tensor, kind, name, start in wanted:
                    first, size = file["spans"].get(name, (0, 0))
                    low, high = max(start, first), min(start + len(tensor), first + size)
                    if low >= high:
                        continue
                    if stored is None or mapped > _MAPPED_ELEMENTS:
                        opened.close()
                        stored = opened.enter_context(safe_open(self.path / file["name"], "pt"))
                        mapped = 0
                    values = stored.get_slice(f"{kind}/{name}")[low - first : high - first]
                    tensor[low - start : high - start] = values
                    mapped += high - low


def newest_whole_checkpoint(folder: Path, ranks: Ranks) -> Checkpoint | None:
    """Damaged newer ones are set aside, not deleted."""
    damaged: list[tuple[Path, Exception]] = []
    for path in reversed(ranks.first(list_checkpoints(folder))):
        try:
            with ranks.together():
                checkpoint = Checkpoint(path)
                checkpoint.verify(ranks)
        except (DamagedError, FileNotFoundError) as error:
            damaged.append((path, error))
            continue
        with ranks.together():
            for bad, fault in damaged if ranks.is_first else []:
                log.warning("%s is damaged (%s). Falling back to %s.", bad.name, fault, path.name)
                remove(bad.with_suffix(".damaged"))
                bad.rename(bad.with_suffix(".damaged"))
        return checkpoint
    with ranks.together():
        if damaged:
            raise UserError(
                f"No checkpoint in {folder} is whole ({damaged[0][1]}). "
                "Restore one, or give --out a new folder."
            )
    return None
