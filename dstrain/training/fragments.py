"""Where each weight's fp32 master values lie on this rank, under any ZeRO stage.

This is the only code that reads DeepSpeed's internals, and why its version is pinned. Muon,
checkpoints and validation all work on these fragments, so none of them knows the stage.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

NamedGroups = list[dict[str, torch.nn.Parameter]]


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


def locate_fragments(engine: Any, groups: NamedGroups, rank: int) -> list[Fragment]:
    stage = engine.zero_optimization_stage()
    fragments = []
    for number, group in enumerate(groups):
        for name, weight in group.items():
            shape = tuple(weight.shape)
            master: Tensor = weight
            start, size, offset = 0, weight.numel(), 0
            if stage == 3:
                zero: Any = engine.optimizer
                sub_group, offset, share = zero.grad_position[zero.get_param_id(weight)]
                master = zero.fp32_partitioned_groups_flat[sub_group]
                shape, start = tuple(weight.ds_shape), rank * share  # type: ignore[attr-defined]
                size = max(0, min(share, prod(shape) - start))
            elif stage > 0:
                (master,) = engine.basic_optimizer.param_groups[number]["params"]
                size = 0
                if (mapping := weight._hp_mapping) is not None:  # type: ignore[attr-defined]
                    start, size = (
                        mapping.lp_fragment_address.start,
                        mapping.lp_fragment_address.numel,
                    )
                    offset = mapping.hp_fragment_address.start
            fragments.append(Fragment(name, shape, start, size, master, offset))
    return fragments
