"""The model as DeepSpeed sees it at stages 0 and 1: one parameter for each group of weights.

DeepSpeed's hooks then run once a group, and everything between them can be replayed.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dstrain.objectives.batch import Batch
from dstrain.training.engine.step import Step, Sums


class FlatModel(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step = step
        self.flats = nn.ParameterList(
            torch.cat([weight.detach().flatten() for weight in group]) for group in step.groups
        )

    def bind(self) -> None:
        """Make the model's weights views of the flat ones, wherever DeepSpeed has put those."""
        for flat, group in zip(self.flats, self._step.groups, strict=True):
            parts = flat.data.split([weight.numel() for weight in group])
            for weight, part in zip(group, parts, strict=True):
                weight.data = part.view(weight.shape)
        for weight in self._step.objective.parameters():
            if not weight.requires_grad:
                weight.data = weight.data.to(self.flats[0])
        self._step.objective.to(self._step.device)

    def forward(self, batch: Batch) -> Sums:
        sums: Sums = {}
        loss = _BothPasses.apply(self._step, batch, sums, *self.flats)
        return sums | {"loss": loss}


class _BothPasses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, batch: Batch, sums: Sums, *_flats: Tensor) -> Tensor:
        ctx.step, ctx.passes = step, step.passes(batch)
        # The next replay overwrites its sums.
        sums.update({name: value.clone() for name, value in next(ctx.passes).items()})
        return sums.pop("loss")

    @staticmethod
    def backward(ctx: Any, *scale: Tensor) -> tuple[Tensor | None, ...]:
        ctx.step.scale.copy_(scale[0])
        (grads,) = ctx.passes
        return None, None, None, *grads
