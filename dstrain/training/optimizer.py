"""AdamW and Muon as one DeepSpeed client optimiser, the same under every ZeRO stage.

DeepSpeed calls `step` with flat fp32 partitions whose gradients are reduced, unscaled and clipped.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from dstrain.config.schema import OptimizerSettings
from dstrain.distributed import Ranks
from dstrain.model.transformer import Transformer
from dstrain.training.fragments import Fragment, NamedGroups
from dstrain.training.muon import MatrixExchange

# Under Muon, `optimizer.lr` is the rate of the token tables at this width, and carries to others.
_REFERENCE_WIDTH = 256
# A square matrix's step has about this spectral norm per unit of `optimizer.lr`.
MUON_GAIN = 2.4

_STATES = {"adam": ("first_moment", "second_moment"), "muon": ("momentum",)}


class Optimizer(torch.optim.Optimizer):
    def __init__(self, model: Transformer, settings: OptimizerSettings) -> None:
        self.settings = settings
        self.rate = settings.lr
        self.applied_steps = 0
        # DeepSpeed's engine reads `overflow`. Only stage 0 leaves that check to the optimiser.
        self.overflow = False
        self.has_finite_gradients: Callable[[], bool] = lambda: True
        groups = _group_weights(model, settings)
        self.named_groups: NamedGroups = [weights for weights, _ in groups]
        super().__init__(
            [{"params": list(weights.values()), **options} for weights, options in groups],
            {"lr": 0.0},
        )

    def attach(
        self, fragments: list[Fragment], ranks: Ranks, replicated: bool, dtype: torch.dtype
    ) -> None:
        """Take note of how DeepSpeed has partitioned the weights, and create the state."""
        methods = {
            name: group["method"]
            for group, weights in zip(self.param_groups, self.named_groups, strict=True)
            for name in weights
        }
        for fragment in fragments:
            if not self.state[fragment.master]:
                for kind in _STATES[methods[fragment.name]]:
                    self.state[fragment.master][kind] = torch.zeros_like(fragment.master)
        # One exchange per call of `step`: all matrices at stage 0, else those of one partition.
        together = defaultdict(list)
        for fragment in fragments:
            if methods[fragment.name] == "muon":
                together[None if replicated else id(fragment.master)].append(fragment)
        self._exchanges = {
            id(matrices[0].master): (matrices, MatrixExchange(matrices, ranks, replicated, dtype))
            for matrices in together.values()
        }

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self.overflow = not self.has_finite_gradients()
        for group in self.param_groups:
            if group["params"] and not self.overflow:
                update = self._muon if group["method"] == "muon" else self._adam
                update(group["params"], [master.grad for master in group["params"]], group)

    def _adam(self, masters: list[Tensor], grads: list[Tensor], group: dict[str, Any]) -> None:
        first, second = (
            [self.state[master][kind] for master in masters] for kind in _STATES["adam"]
        )
        steps = torch.full((len(masters),), float(self.applied_steps), device=masters[0].device)
        adamw(
            masters,
            grads,
            first,
            second,
            [],
            list(steps.unbind()),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=self.settings.betas[0],
            beta2=self.settings.betas[1],
            eps=self.settings.eps,
            lr=self.rate * group["rate_scale"],
            weight_decay=group["decay"] / group["rate_scale"],
        )

    def _muon(self, masters: list[Tensor], grads: list[Tensor], group: dict[str, Any]) -> None:
        momenta = [self.state[master]["momentum"] for master in masters]
        torch._foreach_lerp_(momenta, grads, 1 - self.settings.momentum)
        # Nesterov's look-ahead overwrites the gradients, which are spent.
        torch._foreach_lerp_(grads, momenta, self.settings.momentum)
        if group["decay"]:
            torch._foreach_mul_(masters, 1 - self.rate * group["decay"])
        grad_of = {id(master): grad for master, grad in zip(masters, grads, strict=True)}
        matrices, exchange = self._exchanges[id(masters[0])]
        updates = exchange.orthogonalise(
            [matrix.within(grad_of[id(matrix.master)]) for matrix in matrices]
        )
        for matrix, update in zip(matrices, updates, strict=True):
            # The step's spectral norm depends on a matrix's proportions, not on its size.
            scale = MUON_GAIN * (max(matrix.shape) / min(matrix.shape)) ** 0.5
            matrix.within(matrix.master).sub_(
                update.to(matrix.master.device), alpha=self.rate * scale
            )


def _group_weights(
    model: Transformer, settings: OptimizerSettings
) -> list[tuple[dict[str, nn.Parameter], dict[str, Any]]]:
    weights = dict(model.named_parameters())
    adam = {"method": "adam", "rate_scale": 1.0, "decay": settings.weight_decay}
    if settings.name == "adam":
        return [(weights, adam)]

    def take(kind: type[nn.Module]) -> dict[str, nn.Parameter]:
        names = (
            f"{name}.weight" for name, module in model.named_modules() if isinstance(module, kind)
        )
        return {name: weights.pop(name) for name in names}

    # A table's entries shrink as width ** -0.5, and so does its rate.
    table_scale = (_REFERENCE_WIDTH / model.settings.width) ** 0.5
    return [
        (take(nn.Linear), adam | {"method": "muon"}),
        (take(nn.Embedding), adam | {"rate_scale": table_scale}),
        (weights, adam | {"decay": 0.0}),
    ]
