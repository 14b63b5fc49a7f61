"""Dropout whose rate is a tensor, so that compiled and recorded code can run without it too."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


def new_seed(device: torch.device) -> Tensor:
    """From torch's generator, so that its seeding and activation checkpointing both apply."""
    return torch.randint(1 << 62, (), device=device)


@torch.library.custom_op("dstrain::dropout_mask", mutates_args=())
def dropout_mask(like: Tensor, rate: Tensor, seed: Tensor) -> Tensor:
    """Drawn on the host. On a CPU, torch's own mask takes a twentieth of a step."""
    draws = np.random.SFC64(int(seed)).random_raw(-(-like.numel() // 4)).view(np.uint16)
    dropped_levels = min(round(float(rate) * _LEVELS), _LEVELS - 1)
    is_kept = torch.from_numpy((draws[: like.numel()] >= dropped_levels).view(np.uint8))
    mask = is_kept.view(like.shape).to(like.device).to(like.dtype)
    return mask.mul_(_LEVELS / (_LEVELS - dropped_levels))


dropout_mask.register_fake(lambda like, rate, seed: like.new_empty(like.shape))


class Dropout(nn.Module):
    rate: Tensor

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.setting = rate
        self.register_buffer("rate", torch.tensor(float(rate), device="cpu"), persistent=False)

    @property
    def is_active(self) -> bool:
        return self.training and self.setting > 0

    def forward(self, values: Tensor) -> Tensor:
        if not self.is_active:
            return values
        if values.is_cpu:
            return values * dropout_mask(values.detach(), self.rate, new_seed(values.device))
        is_kept = torch.rand_like(values, dtype=torch.float32) >= self.rate
        return values * is_kept / (1 - self.rate)


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    dropouts = [module for module in model.modules() if isinstance(module, Dropout)]
    for dropout in dropouts:
        dropout.rate.zero_()
    try:
        yield
    finally:
        for dropout in dropouts:
            dropout.rate.fill_(dropout.setting)
