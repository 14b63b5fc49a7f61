"""What this machine has, and how to get the most from it."""

import ctypes
import platform
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import torch

from dstrain.base.errors import UserError
from dstrain.runtime.torch_private import cpu_has_bf16, cpu_has_fp16

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def choose_device(name: str | None = None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in known:
        raise UserError(f"This machine has no device {name!r}. Choose from: {', '.join(known)}.")
    return torch.device(name)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    usable = {"fp32": True, "bf16": has_native_bf16(device), "fp16": has_native_fp16(device)}
    if not usable.get(precision):
        names = ", ".join(name for name, is_usable in usable.items() if is_usable)
        raise UserError(f"This device has no fast {precision}. Choose --precision from: {names}.")
    return DTYPES[precision]


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()


def has_native_fp16(device: torch.device) -> bool:
    """By DeepSpeed's own test: it refuses fp16 on anything else."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (7, 0)
    return cpu_has_fp16()


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again costs a sixth of a step."""
    _tune_allocator({_M_MMAP_MAX: 0})


def return_freed_memory() -> None:
    """The opposite, where memory counts for more: gaps between kept blocks add half to the peak."""
    _tune_allocator({_M_MMAP_MAX: 1 << 16, _M_MMAP_THRESHOLD: 1 << 21})


def _tune_allocator(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in (options | {_M_TRIM_THRESHOLD: (1 << 31) - 1}).items():
            ctypes.CDLL(None).mallopt(option, value)


def default_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index or torch.cuda.current_device()]


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def fastest_seconds(
    work: Callable[[], object], device: torch.device, calls: int, seconds: float = 0
) -> float:
    """The best of at least `calls`, which go on for `seconds` after the first has warmed up."""
    times: list[float] = []
    synchronize(device)
    while len(times) < calls or sum(times[1:]) < seconds:
        start = time.perf_counter()
        work()
        synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def matmul_rate(device: torch.device, dtype: torch.dtype, seconds: float = 0.1) -> float:
    """FLOP/s of the fastest of a few large products: the ceiling for utilisation."""
    is_slow = dtype != torch.float32 and not has_native_bf16(device)
    size = 4096 if device.type == "cuda" else 128 if is_slow else 1024
    left, right = torch.randn(2, size, size, device=device).to(dtype)
    return 2 * size**3 / fastest_seconds(lambda: torch.mm(left, right.T), device, 3, seconds)


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def free_memory(device: torch.device, ranks_on_machine: int) -> int:
    """Bytes that this rank can still take, within its container's and its own limits."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    used = psutil.Process().memory_info()
    shares = [psutil.virtual_memory().available // ranks_on_machine]
    shares += [limit // ranks_on_machine - used.rss for limit in _cgroup_limits()]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        shares.append(address_space - used.vms)
    return int(min(shares))


def _cgroup_limits() -> list[int]:
    """Containers and Slurm cap memory here, in this process's group or in one above it."""
    membership, limits = Path("/proc/self/cgroup"), []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            path = Path("/sys/fs/cgroup", controller, level.relative_to("/"), name)
            if path.exists() and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return limits
