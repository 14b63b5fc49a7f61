"""How the ranks of a job find each other, their device and their share of the cores."""

import atexit
import ipaddress
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache

import psutil
import torch
import torch.distributed as dist

from dstrain.base.errors import UserError
from dstrain.base.parallel import usable_cores
from dstrain.base.variables import START_SECONDS, STORE_FILE, seconds_from
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.torch_private import set_group_timeout

# The watchdog ends a job that hangs, and can say why; torch's own limit must not come first.
_COLLECTIVE_TIMEOUT = timedelta(days=1)
# Rank 0 may first wait for MLflow.
_LEAVING_TIMEOUT = timedelta(seconds=150)
_SETTLING_SECONDS = 0.25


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
    host = socket.gethostname()
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    set_group_timeout(_COLLECTIVE_TIMEOUT)
    # A caller may have made the process group itself.
    if not dist.is_initialized() or _meet.cache_info().currsize:
        store, interface = _meet(rank, size)
        if interface := os.environ.get("GLOO_SOCKET_IFNAME", interface):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
            # Without the sign, NCCL would take eth1 to mean eth10 too.
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        if not dist.is_initialized():
            dist.init_process_group(_backend(store, rank, size, gpu), None, None, size, rank, store)
    main, background = [dist.new_group(backend="gloo") if size > 1 else None for _ in range(2)]
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
    places = Ranks(rank, [host] * size, device, main).gather((host, gpu, cores))
    ranks = Ranks(rank, [place[0] for place in places], device, main, background)
    with ranks.together():
        refuse_shared_gpus([place[:2] for place in places])
    # torchrun asks for one thread per rank, however many cores there are.
    unset = (None, "1") if "TORCHELASTIC_RUN_ID" in os.environ else (None,)
    if os.environ.get("OMP_NUM_THREADS") in unset:
        sharing = sum(name == host and theirs == cores for name, _, theirs in places)
        # Slurm may grant some of a node's cores without confining the job to them.
        granted = int(os.environ.get("SLURM_CPUS_ON_NODE", sys.maxsize)) // ranks.on_this_machine
        torch.set_num_threads(max(1, min(usable_cores() // sharing, granted)))
    return ranks


def _backend(store: dist.Store, rank: int, size: int, gpu: str | None) -> str:
    """NCCL would fail on a shared GPU before the ranks could agree to refuse it."""
    store.set(f"dstrain/gpu/{rank}", f"{socket.gethostname()} {gpu}")
    places = {store.get(f"dstrain/gpu/{other}") for other in range(size if gpu else 0)}
    return "nccl" if len(places) == size else "gloo"


def leave_ranks() -> None:
    """For the end of a process. Launchers kill the other ranks once one has left with an error."""
    if dist.is_initialized() and dist.get_world_size() > 1:
        with suppress(RuntimeError):
            if meeting := dist.barrier(async_op=True):
                meeting.wait(_LEAVING_TIMEOUT)
            dist.destroy_process_group()


def refuse_shared_gpus(places: Sequence[tuple[str, str | None]]) -> None:
    first_users: dict[tuple[str, str | None], int] = {}
    for rank, (host, gpu) in enumerate(places):
        if gpu is not None and first_users.setdefault((host, gpu), rank) != rank:
            raise UserError(
                f"Ranks {first_users[host, gpu]} and {rank} share one GPU on {host}. "
                "Start at most one rank per GPU."
            )


@cache
def _meet(rank: int, size: int) -> tuple[dist.Store, str | None]:
    """The store where all ranks have met, and the network interface that joins them."""
    if size > 1:
        # A gloo thread needs the GIL to free its last tensor, and aborts the process if it gets it
        # during Python's teardown. torch has no call that waits for those threads.
        atexit.register(time.sleep, _SETTLING_SECONDS)
    if size == 1 or STORE_FILE in os.environ:
        # All ranks are on this machine, so nothing should listen on the network.
        local = dist.HashStore() if size == 1 else dist.FileStore(os.environ[STORE_FILE], size)
        return local, _interface_towards([])
    seconds = seconds_from(START_SECONDS)
    try:
        store, _, _ = next(
            dist.rendezvous("env://", rank, size, timeout=timedelta(seconds=seconds))
        )
        master = ""
        with suppress(OSError):
            master = socket.gethostbyname(os.environ["MASTER_ADDR"])
        store.set(f"dstrain/{rank}", master)
        addresses = store.multi_get([f"dstrain/{other}" for other in range(size)])
    except (ValueError, dist.DistError) as error:
        raise UserError(
            f"The job asks for {size} ranks, but they did not all meet within {seconds:g} s "
            f"({str(error).splitlines()[0]}). Check the launcher's node and rank counts, or "
            f"raise {START_SECONDS}."
        ) from error
    store.set_timeout(dist.default_pg_timeout)
    seen = [master, *(address.decode() for address in addresses)]
    return store, _interface_towards(seen) if all(seen) else None


def _interface_towards(master_addresses: Sequence[str]) -> str | None:
    """gloo would go by the host's own name, which many systems resolve to loopback."""
    outside = [each for each in master_addresses if not ipaddress.ip_address(each).is_loopback]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        # This picks a route and sends nothing.
        probe.connect((outside[0] if outside else "127.0.0.1", 9))
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces for each in found if each.address == own), None)
