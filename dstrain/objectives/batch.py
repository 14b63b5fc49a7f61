"""A micro-batch: int32 tensors of fixed shapes, which reach the device in one copy."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstrain.model.inputs import Packed

# Compiled kernels expect each tensor to start on a multiple of 16 bytes.
_ALIGNMENT = 4
_GROWTH_STEP = 64

Layout = tuple[tuple[str, ...], tuple[torch.Size, ...]]


class Counts(NamedTuple):
    """Known before the forward pass. The loss is divided by the whole update's `divisor`."""

    labels: float = 0
    tokens: float = 0
    padding: float = 0
    flops: float = 0
    divisor: float = 0


def room_for(count: int, provided: int) -> int:
    """What was provided, unless that is too little: nothing is ever dropped."""
    return provided if count <= provided else count + -count % _GROWTH_STEP


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Packed, ...]
    label_places: Tensor
    labels: Tensor
    counts: Counts
    extras: dict[str, Tensor] = field(default_factory=dict)

    @property
    def _tensors(self) -> list[Tensor]:
        sides = (tensor for side in self.inputs for tensor in side)
        return [*sides, self.label_places, self.labels, *self.extras.values()]

    @cached_property
    def layout(self) -> Layout:
        """Batches of one layout run as the same program."""
        return tuple(self.extras), tuple(tensor.shape for tensor in self._tensors)

    @cached_property
    def _bounds(self) -> list[int]:
        sizes = (tensor.numel() + -tensor.numel() % _ALIGNMENT for tensor in self._tensors)
        return np.cumsum([0, *sizes]).tolist()

    def as_table(self, is_pinned: bool = False) -> Tensor:
        """All tensors in one. Only a copy from pinned memory never makes the host wait."""
        if "_table" not in vars(self):
            table = torch.empty(self._bounds[-1], dtype=torch.int32, pin_memory=is_pinned)
            cells = table.numpy()
            for tensor, start in zip(self._tensors, self._bounds, strict=False):
                cells[start : start + tensor.numel()] = tensor.numpy().ravel()
            vars(self)["_table"] = table
        return vars(self)["_table"]

    def viewing(self, table: Tensor) -> "Batch":
        """The batch that a table of this layout holds, now or later."""
        views = (
            table[start : start + tensor.numel()].view(tensor.shape)
            for tensor, start in zip(self._tensors, self._bounds, strict=False)
        )
        return replace(
            self,
            inputs=tuple(Packed(*islice(views, len(side))) for side in self.inputs),
            label_places=next(views),
            labels=next(views),
            extras=dict(zip(self.extras, views, strict=True)),
        )

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        return self.viewing(self.as_table(is_pinned=True).to(device, non_blocking=True))
