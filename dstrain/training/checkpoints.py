"""Checkpoints that any number of ranks, at any ZeRO stage, can write and read.

Each rank writes the fragments that it holds, with no communication, and reads the stretches that
it needs. docs/formats.md describes the folder.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from dstrain.distributed import Ranks
from dstrain.errors import DamagedError, UserError
from dstrain.files import checksum, read_versioned, remove, staging_path, sync, write_json
from dstrain.messages import log
from dstrain.model.stored import save_tensors
from dstrain.model.transformer import Transformer
from dstrain.training.engine import Engine

FORMAT = 1
_INDEX_NAME = "checkpoint.json"


def list_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in folder.glob("step-*") if path.name[5:].isdigit())


def save_checkpoint(
    folder: Path, step: int, state: dict[str, Any], engine: Engine, ranks: Ranks, keep: int
) -> None:
    final = folder / f"step-{step:09d}"
    staging = staging_path(folder / "next")
    with ranks.together():
        if ranks.is_first:
            remove(staging)
            staging.mkdir(parents=True)
    try:
        with ranks.together():
            share = _write_share(staging / f"rank-{ranks.rank:05d}.safetensors", engine)
        shares = ranks.gather(share)
        with ranks.together():
            if ranks.is_first:
                write_json(
                    staging / _INDEX_NAME, {"format": FORMAT, "state": state, "files": shares}
                )
                _publish(staging, final, keep)
    finally:
        if ranks.is_first:
            remove(staging)


def _write_share(path: Path, engine: Engine) -> dict[str, Any]:
    fragments = engine.distinct_fragments()
    tensors = {
        f"{kind}/{fragment.name}": tensor.cpu()
        for fragment in fragments
        for kind, tensor in engine.state_of(fragment).items()
    }
    save_tensors(tensors, path)
    sync(path)
    spans = {fragment.name: [fragment.start, fragment.size] for fragment in fragments}
    return {"name": path.name, "crc32": checksum(path), "spans": spans}


def _publish(staging: Path, final: Path, keep: int) -> None:
    if final.exists():
        # The same step again: the tensors are the same, and only the loop's state has moved.
        index = read_versioned(final / _INDEX_NAME, FORMAT)
        write_json(
            final / _INDEX_NAME,
            index | {"state": read_versioned(staging / _INDEX_NAME, FORMAT)["state"]},
        )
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
        self._spans: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        for file in self._files:
            for name, (start, size) in file["spans"].items():
                self._spans[name].append((file["name"], start, size))

    def verify(self, ranks: Ranks) -> None:
        for file in ranks.share(self._files):
            if checksum(self.path / file["name"]) != file["crc32"]:
                raise DamagedError(f"{self.path / file['name']} is truncated or altered")

    @torch.no_grad()
    def load_weights(self, model: Transformer) -> None:
        for name, weight in model.named_parameters():
            self._read_into(weight.view(-1), "weight", name, 0)

    @torch.no_grad()
    def load_optimizer_state(self, engine: Engine) -> None:
        for fragment in engine.fragments:
            for kind, tensor in engine.state_of(fragment).items():
                if kind != "weight":
                    self._read_into(tensor, kind, fragment.name, fragment.start)

    def _read_into(self, tensor: Tensor, kind: str, name: str, start: int) -> None:
        for file, first, size in self._spans[name]:
            low, high = max(start, first), min(start + len(tensor), first + size)
            if low < high:
                with safe_open(self.path / file, "pt") as stored:
                    values = stored.get_slice(f"{kind}/{name}")[low - first : high - first]
                tensor[low - start : high - start] = values


def newest_whole_checkpoint(folder: Path, ranks: Ranks) -> Checkpoint | None:
    """Damaged newer ones are set aside, not deleted."""
    damaged: list[tuple[Path, Exception]] = []
    for path in reversed(list_checkpoints(folder)):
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
