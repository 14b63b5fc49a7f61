"""Where each weight's fp32 master values lie on this rank, under any ZeRO stage.

Muon, checkpoints and validation all work on these, so none of them knows the stage.
"""

from dataclasses import dataclass
from math import prod

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Partition:
    """Elements `start` to `start + size` of a flattened weight, found at `offset` of `master`.

    Every rank has one for every weight, in the same order; its size may be zero.
    """

    name: str
    shape: tuple[int, ...]
    start: int
    size: int
    master: Tensor
    offset: int

    @property
    def whole_size(self) -> int:
        return prod(self.shape)

    def of_whole(self, weight: Tensor) -> Tensor:
        return weight.detach().view(-1)[self.start : self.start + self.size]

    def within(self, tensor: Tensor) -> Tensor:
        """This partition's part of `master`, or of a gradient or optimiser state shaped like it."""
        return tensor.detach().view(-1)[self.offset : self.offset + self.size]
