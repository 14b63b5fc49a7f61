"""Where each weight's fp32 master values lie on this rank, under any ZeRO stage.

This is the only code that reads DeepSpeed's internals, and why its version is pinned. Muon,
checkpoints and validation all work on these fragments, so none of them knows the stage.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Fragment:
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
        """This fragment's part of `master`, or of a gradient or optimiser state shaped like it."""
        return tensor.detach().view(-1)[self.offset : self.offset + self.size]


def locate_fragments(
    engine: Any, groups: Sequence[Mapping[str, Tensor]], flats: Sequence[Tensor], rank: int
) -> list[Fragment]:
    """If there are `flats`, DeepSpeed knows those in place of each group's weights."""
    fragments = []
    for number, group in enumerate(groups):
        first = 0
        for name, weight in group.items():
            shape = tuple(getattr(weight, "ds_shape", weight.shape))
            master, start, size, offset = _share(
                engine, flats[number] if flats else weight, number, rank
            )
            low, high = max(start, first), min(start + size, first + prod(shape))
            span = (low - first, high - low) if low < high else (0, 0)
            fragments.append(Fragment(name, shape, *span, master, offset + low - start))
            first += prod(shape) if flats else 0
    return fragments


def _share(engine: Any, parameter: Any, group: int, rank: int) -> tuple[Tensor, int, int, int]:
    """The master tensor, the start and size of this rank's share, and its offset in the master."""
    stage, zero = engine.zero_optimization_stage(), engine.optimizer
    if stage == 0:
        return parameter, 0, parameter.numel(), 0
    if stage == 3:
        sub_group, offset, size = zero.grad_position[zero.get_param_id(parameter)]
        return zero.fp32_partitioned_groups_flat[sub_group], rank * size, size, offset
    (master,) = engine.basic_optimizer.param_groups[group]["params"]
    if (mapping := parameter._hp_mapping) is None:
        return master, 0, 0, 0
    share = mapping.lp_fragment_address
    return master, share.start, share.numel, mapping.hp_fragment_address.start
