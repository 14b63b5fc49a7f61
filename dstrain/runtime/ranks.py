"""The ranks of a job, and the few collectives that dstrain needs outside DeepSpeed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.distributed as dist

from dstrain.base.errors import UserError
from dstrain.runtime.devices import fastest_seconds

_PROBE_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 25}


@dataclass
class Progress:
    """Signs that a rank is getting on with its work. The watchdog reads them."""

    notes: int = 0
    is_unhurried: bool = False

    def note(self) -> None:
        self.notes += 1

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """For work that may rightly be long and silent, such as a cold compile."""
        before, self.is_unhurried = self.is_unhurried, True
        try:
            yield
        finally:
            self.is_unhurried = before
            self.note()


@dataclass(frozen=True)
class Ranks:
    rank: int
    hosts: Sequence[str]
    device: torch.device
    # gloo groups, so that agreeing on a count never waits for a GPU. A thread needs its own.
    host_group: Any = None
    background_group: Any = None
    progress: Progress = field(default_factory=Progress)

    @staticmethod
    def alone(device: torch.device | None = None) -> "Ranks":
        return Ranks(0, [""], device or torch.device("cpu"))

    def in_background(self) -> "Ranks":
        return replace(self, host_group=self.background_group)

    @property
    def size(self) -> int:
        return len(self.hosts)

    @property
    def on_this_machine(self) -> int:
        return self.hosts.count(self.hosts[self.rank])

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share[Value](self, items: Sequence[Value]) -> Sequence[Value]:
        return items[self.rank :: self.size]

    def sum(self, values: Sequence[float]) -> list[float]:
        self.progress.note()
        if self.size == 1:
            return [float(value) for value in values]
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, group=self.host_group)
        return tensor.tolist()

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        self.progress.note()
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.host_group)
        return values

    def first[Value](self, value: Value) -> Value:
        """Rank 0's value, on every rank. Nodes may see a shared folder at different ages."""
        self.progress.note()
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, 0, self.host_group)
        return values[0]

    def all_reduce_rate(self) -> float:
        """Bytes of a tensor that the devices can sum each second; 0 on one rank."""
        if self.size == 1:
            return 0.0
        self.progress.note()
        tensor = torch.zeros(_PROBE_ELEMENTS[self.device.type], device=self.device)
        # No time is asked for, since every rank must make the same number of calls.
        return tensor.nbytes / fastest_seconds(lambda: dist.all_reduce(tensor), self.device, 4)

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that all ranks leave together, with one error if it failed on any of them.

        The block itself must hold no collective.
        """
        failure: Exception | None = None
        try:
            yield
        except (UserError, OSError) as error:
            failure = error
        self.raise_first(failure)

    def raise_first(self, failure: Exception | None) -> None:
        """Raise, on every rank, the failure of the lowest rank that has one. Rank 0 reports it."""
        for found in self.gather(failure):
            if found is not None:
                vars(found)["is_reported_elsewhere"] = not self.is_first
                raise found
