"""Which attention kernel runs: Triton's on a GPU, once it has agreed with the grouped one."""

from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from dstrain.base.errors import first_line
from dstrain.base.messages import log
from dstrain.model.kernels import grouped

TRITON_DEVICES = {"cuda"}
_is_triton_allowed = True


def allow_triton(is_allowed: bool) -> None:
    global _is_triton_allowed
    _is_triton_allowed = is_allowed


def uses_triton(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    is_possible = _is_triton_allowed and device.type in TRITON_DEVICES
    return is_possible and _triton_works(device, dtype, head_width)


def kernel_for(query: torch.Tensor) -> ModuleType:
    return _tiled() if uses_triton(query.device, query.dtype, query.shape[-1]) else grouped


def _tiled() -> ModuleType:
    return import_module("dstrain.model.kernels.tiled")


@cache
def _triton_works(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    generator = torch.Generator().manual_seed(0)
    *inputs, grad = torch.randn(4, 80, 2, head_width, generator=generator).to(device, dtype)
    bounds = torch.tensor([[0, 7, 60, 0], [7, 60, 75, 0]], dtype=torch.int32)
    ranges = bounds.repeat_interleave(torch.tensor([7, 53, 15, 5]), 1).to(device)

    def results(kernel: ModuleType) -> torch.Tensor:
        arguments = *inputs, ranges, ranges, False, None, None
        output, normaliser = kernel.forward(*arguments)
        return torch.stack([output, *kernel.backward(*arguments, output, normaliser, grad)])

    try:
        with torch.autocast(device.type, enabled=False):
            error = float((results(_tiled()) - results(grouped)).abs().max())
        if error < (0.1 if dtype.itemsize == 2 else 1e-3):
            return True
        reason = f"it is off by {error:.2g}"
    except Exception as failure:  # Triton's own errors share no base class.
        reason = first_line(failure)
    log.warning("Attention runs on the plain kernel, as Triton's fails here: %s", reason)
    return False
