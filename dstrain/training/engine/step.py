"""A micro-batch's forward and backward pass, as a program that a GPU can replay."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dstrain.model.layers import CrossAttention, Layer
from dstrain.objectives.base import Objective
from dstrain.objectives.batch import Batch, Layout
from dstrain.runtime.replay import Replay

Sums = dict[str, Tensor]


class Step:
    """Gives one flat gradient for each of the `groups` of weights."""

    def __init__(
        self,
        objective: Objective,
        groups: Sequence[Sequence[nn.Parameter]],
        device: torch.device,
        autocasts: bool = False,
    ) -> None:
        self.objective, self.groups, self.device = objective, groups, device
        self._autocasts = autocasts
        # What the loss is multiplied by: its weight in the update, times fp16's loss scale.
        self.scale = torch.ones((), device=device)
        self._recordings: dict[Layout, tuple[Tensor, Replay]] = {}
        self._compiled: list[tuple[Any, str]] = []
        self._compiled_layouts: set[Layout] = set()

    def passes(self, batch: Batch) -> Iterator[Any]:
        """First the batch's sums; then, once `scale` is set, its gradients."""
        if batch.layout not in self._recordings:
            return self._unrecorded(batch).stages()
        table, replay = self._recordings[batch.layout]
        table.copy_(batch.as_table(is_pinned=table.is_cuda), non_blocking=True)
        return replay.stages()

    def _unrecorded(self, batch: Batch) -> Replay:
        program = partial(self._program, batch.to(self.device), self.is_compiled_for(batch))
        return Replay(program, self.device)

    def _program(self, batch: Batch, is_compiled: bool) -> Generator[Sums, None, list[Tensor]]:
        with torch.enable_grad(), self.casting(), self.stance(is_compiled):
            sums = self.objective.forward(batch)
        yield {name: value.detach() for name, value in sums.items()}
        weights = [weight for group in self.groups for weight in group]
        # Activation checkpointing runs layers again here.
        with self.stance(is_compiled):
            scale = self.scale.to(sums["loss"].dtype)
            grads = iter(torch.autograd.grad(sums["loss"], weights, scale, materialize_grads=True))
        return [torch.cat([next(grads).flatten() for _ in group]) for group in self.groups]

    def is_compiled_for(self, batch: Batch) -> bool:
        """A rare batch outgrows its layout, and would not repay compiling for it."""
        return batch.layout in self._compiled_layouts

    def stance(self, is_compiled: bool) -> Any:
        is_eager = self._compiled and not is_compiled
        return torch.compiler.set_stance("force_eager") if is_eager else nullcontext()

    def casting(self) -> torch.autocast:
        """Compiled code is for these settings alone. Autocast's cache would outlive a recording."""
        return torch.autocast(self.device.type, torch.bfloat16, self._autocasts, False)

    def compile(self, batches: Sequence[Batch]) -> None:
        """Layer by layer, so that all of a stack's layers share their code."""
        _keep_compiled_code()
        torch.compiler.reset()
        methods = {Layer: "forward", CrossAttention: "keys_and_values"}
        self._compiled = [(self.objective.output_loss, "cross_entropy")] + [
            (module, methods[type(module)])
            for module in self.objective.modules()
            if type(module) in methods
        ]
        for owner, name in self._compiled:
            setattr(owner, name, torch.compile(getattr(owner, name), fullgraph=True, dynamic=False))
        self._compiled_layouts = {batch.layout for batch in batches}

    def record(self, batches: Sequence[Batch]) -> None:
        replay = None
        for batch in batches:
            table, sharing = batch.as_table().to(self.device, copy=True), replay
            program = partial(self._program, batch.viewing(table), self.is_compiled_for(batch))
            replay = Replay(program, self.device)
            replay.record(sharing)
            self._recordings[batch.layout] = table, replay

    def make_plain(self) -> None:
        for owner, name in self._compiled:
            vars(owner).pop(name, None)
        self._compiled, self._compiled_layouts, self._recordings = [], set(), {}


def _keep_compiled_code() -> None:
    """torch's own choice is a node's /tmp, where the next job would not find it."""
    chosen = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"))
    if chosen.name.startswith("torchinductor_") and os.access(Path.home(), os.W_OK):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path.home() / ".dstrain" / "compiled")
