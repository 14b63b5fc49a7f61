"""The ranks of a job, and the few collectives that dstrain needs outside DeepSpeed."""

import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from dstrain.errors import UserError
from dstrain.parallel import usable_cores
from dstrain.variables import START_SECONDS, STORE_FILE

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    on_this_machine: int
    device: torch.device
    # A gloo group, so that agreeing on a count never waits for a GPU.
    host_group: Any

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        return items[self.rank :: self.size]

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return [float(value) for value in values]
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, group=self.host_group)
        return tensor.tolist()

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.host_group)
        return values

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


def join_ranks() -> Ranks:
    """Join the job that a launcher describes in the environment, or be a job of one."""
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    # DeepSpeed reads this even when it is handed a process group.
    local_rank = int(os.environ.setdefault("LOCAL_RANK", "0"))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        os.environ["LOCAL_RANK"] = str(device.index)
    if not dist.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=_meet(rank, size), rank=rank, world_size=size)
    host_group = dist.new_group(backend="gloo") if size > 1 else None
    host = socket.gethostname()
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
    places = Ranks(rank, size, 1, device, host_group).gather((host, gpu, cores))
    neighbours = [their_cores for name, _, their_cores in places if name == host]
    ranks = Ranks(rank, size, len(neighbours), device, host_group)
    with ranks.together():
        refuse_shared_gpus([place[:2] for place in places])
    # torchrun asks for one thread per rank, however many cores there are.
    unset = (None, "1") if "TORCHELASTIC_RUN_ID" in os.environ else (None,)
    if os.environ.get("OMP_NUM_THREADS") in unset:
        torch.set_num_threads(max(1, usable_cores() // neighbours.count(cores)))
    return ranks


def leave_ranks() -> None:
    """For the end of a process; gloo's threads can otherwise abort its exit."""
    if dist.is_initialized() and dist.get_world_size() > 1:
        dist.barrier()
        dist.destroy_process_group()


def refuse_shared_gpus(places: Sequence[tuple[str, str | None]]) -> None:
    first_users: dict[tuple[str, str | None], int] = {}
    for rank, (host, gpu) in enumerate(places):
        if gpu is not None and first_users.setdefault((host, gpu), rank) != rank:
            raise UserError(
                f"Ranks {first_users[host, gpu]} and {rank} share one GPU on {host}. "
                "Start at most one rank per GPU."
            )


def _meet(rank: int, size: int) -> dist.Store:
    if size == 1 or STORE_FILE in os.environ:
        # All ranks are on this machine, so nothing should listen on the network.
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
        return dist.HashStore() if size == 1 else dist.FileStore(os.environ[STORE_FILE], size)
    seconds = float(os.environ.get(START_SECONDS, 300))
    try:
        store, _, _ = next(
            dist.rendezvous("env://", rank, size, timeout=timedelta(seconds=seconds))
        )
        store.set(f"dstrain/{rank}", "here")
        store.wait([f"dstrain/{other}" for other in range(size)])
    except (ValueError, dist.DistError) as error:
        raise UserError(
            f"The job asks for {size} ranks, but they did not all meet within {seconds:g} s "
            f"({str(error).splitlines()[0]}). Check the launcher's node and rank counts, or "
            f"raise {START_SECONDS}."
        ) from error
    store.set_timeout(dist.default_pg_timeout)
    return store
