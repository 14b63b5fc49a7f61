"""Dropout whose mask is cheap on a CPU, where torch's own takes a twentieth of a step."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    if values.device.type != "cpu" or torch.compiler.is_compiling():
        return nn.functional.dropout(values, rate)
    # Seeded from torch's generator, so that its seeding and activation checkpointing both apply.
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    draws = generator.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    dropped_levels = min(round(rate * _LEVELS), _LEVELS - 1)
    is_kept = torch.from_numpy((draws >= dropped_levels).view(np.uint8)).view(values.shape)
    return values * is_kept.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped_levels))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p if self.training else 0.0)
