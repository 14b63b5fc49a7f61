"""AdamW and Muon as one DeepSpeed client optimiser, the same under every ZeRO stage.

DeepSpeed calls `step` with flat fp32 partitions whose gradients are reduced, unscaled and clipped.
"""

from collections.abc import Callable, Container, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from dstrain.base.errors import first_line
from dstrain.base.messages import log
from dstrain.config.schema import OptimizerSettings
from dstrain.model.transformer import Transformer
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import Replay
from dstrain.training.engine.muon import MatrixExchange
from dstrain.training.engine.partitions import Partition

# Under Muon, `optimizer.lr` is the rate of the token tables at this width, and carries to others.
_REFERENCE_WIDTH = 256

_STATES = {"adam": ("first_moment", "second_moment"), "muon": ("momentum",)}


class Group(NamedTuple):
    """Weights that are updated alike."""

    weights: dict[str, nn.Parameter]
    method: str
    decay: float
    rate_scale: float = 1.0
    # Until this step, only the optimiser's moments move.
    held_steps: int = 0


class Inheritance(NamedTuple):
    """The weights that go on with the job that they had in a parent."""

    names: Container[str] = ()
    is_public: bool = False
    # They wait this long for any fresh ones.
    held_steps: int = 0


def group_weights(
    model: Transformer, settings: OptimizerSettings, inheritance: Inheritance | None = None
) -> list[Group]:
    inherited, is_public, held_steps = inheritance or Inheritance()
    trained = [item for item in model.named_parameters() if item[1].requires_grad]
    # Laid end to end in this order, as many as possible start on a multiple of 16 bytes.
    trained.sort(key=lambda item: item[1].numel() % 8 > 0)
    if all(name in inherited for name, _ in trained):
        held_steps = 0
    public_lr, scale = settings.public_lr if is_public else None, settings.parent_lr_scale
    is_apart = held_steps or public_lr or scale != 1
    old = {name: weight for name, weight in trained if is_apart and name in inherited}
    groups = _by_method(model, {name: each for name, each in trained if name not in old}, settings)
    if public_lr:
        groups.append(Group(old, "adam", 0.0, public_lr / settings.lr, held_steps))
    else:
        groups += [
            Group(weights, method, decay * scale, rate_scale * scale, held_steps)
            for weights, method, decay, rate_scale, _ in _by_method(model, old, settings)
        ]
    return [group for group in groups if group.weights]


def _by_method(
    model: Transformer, weights: dict[str, nn.Parameter], settings: OptimizerSettings
) -> list[Group]:
    if settings.name == "adam":
        return [Group(weights, "adam", settings.weight_decay)]

    def take(kind: type[nn.Module]) -> dict[str, nn.Parameter]:
        names = {f"{name}.weight" for name, each in model.named_modules() if isinstance(each, kind)}
        return {name: weights.pop(name) for name in list(weights) if name in names}

    matrices, tables = take(nn.Linear), take(nn.Embedding)
    # A table's entries shrink as width ** -0.5, and so does its rate.
    table_scale = (_REFERENCE_WIDTH / model.settings.width) ** 0.5
    return [
        Group(matrices, "muon", settings.weight_decay),
        Group(tables, "adam", settings.weight_decay, table_scale),
        Group(weights, "adam", 0.0),
    ]


class Optimizer(torch.optim.Optimizer):
    """`parameters` are those that DeepSpeed sees, for each of the `groups`."""

    def __init__(
        self, groups: Sequence[Group], parameters: Sequence[Sequence[Tensor]],
        settings: OptimizerSettings,
    ) -> None:  # fmt: skip
        self.settings, self.groups = settings, groups
        self.rate = settings.lr
        self.applied_steps = 0
        # DeepSpeed's engine reads `overflow`. Only stage 0 leaves that check to the optimiser.
        self.overflow = False
        self.has_finite_gradients: Callable[[], bool] = lambda: True
        super().__init__([{"params": list(each)} for each in parameters], {"lr": 0.0})

    def attach(
        self, partitions: Sequence[Partition], ranks: Ranks, replicated: bool, dtype: torch.dtype
    ) -> None:
        """Take note of how DeepSpeed has partitioned the weights, and create the state."""
        self._updates = {}
        for master in dict.fromkeys(partition.master for partition in partitions):
            own = [partition for partition in partitions if partition.master is master]
            group = next(group for group in self.groups if own[0].name in group.weights)
            self.state[master] = {kind: torch.zeros_like(master) for kind in _STATES[group.method]}
            is_muon = group.method == "muon"
            exchange = MatrixExchange(own, ranks, replicated, dtype) if is_muon else None
            update = _FlatUpdate(master, self.state[master], group, self.settings, exchange)
            self._updates[master] = update

    def record(self) -> None:
        """Call it on all ranks, before any state is loaded."""
        for update in self._updates.values():
            try:
                update.record()
            except RuntimeError as error:
                # Replayed or not, it runs the same collectives, so the ranks need not agree.
                log.warning("The optimiser is not replayed here: %s", first_line(error))

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self.overflow = not self.has_finite_gradients()
        for group in [] if self.overflow else self.param_groups:
            for master in group["params"]:
                self._updates[master].update(master.grad, self.rate, self.applied_steps)


class _FlatUpdate:
    """One flat tensor's update. The rate and the count are tensors, so that it can be replayed."""

    def __init__(
        self, master: Tensor, state: dict[str, Tensor], group: Group, settings: OptimizerSettings,
        exchange: MatrixExchange | None,
    ) -> None:  # fmt: skip
        self._master, self._state, self._group, self._settings = master, state, group, settings
        self._rate, self._steps = (master.new_zeros((), dtype=torch.float32) for _ in range(2))
        self._program: Any = partial(self._muon, exchange) if exchange else self._adam
        self._recording: tuple[Tensor, Replay] | None = None

    def update(self, grad: Tensor, rate: float, steps: int) -> None:
        self._rate.fill_(rate * self._group.rate_scale * (steps >= self._group.held_steps))
        self._steps.fill_(steps)
        if self._recording:
            self._recording[0].copy_(grad)
            self._recording[1]()
        else:
            Replay(partial(self._program, grad), grad.device)()

    @torch.no_grad()
    def record(self) -> None:
        # With a gradient and a rate of zero, the run that recording takes changes nothing.
        grad = torch.zeros_like(self._master)
        replay = Replay(partial(self._program, grad), grad.device)
        replay.record()
        self._recording = grad, replay

    def _adam(self, grad: Tensor) -> None:
        first, second = (self._state[kind] for kind in _STATES["adam"])
        adamw(
            [self._master],
            [grad],
            [first],
            [second],
            [],
            [self._steps],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=self._settings.betas[0],
            beta2=self._settings.betas[1],
            eps=self._settings.eps,
            lr=self._rate,
            weight_decay=self._group.decay / self._group.rate_scale,
        )

    def _muon(self, exchange: MatrixExchange, grad: Tensor) -> Generator[Any, None, None]:
        momentum = self._state["momentum"].lerp_(grad, 1 - self._settings.momentum)
        # Nesterov's look-ahead, and then the step, overwrite the gradient, which is spent.
        grad.lerp_(momentum, self._settings.momentum)
        yield from exchange.orthogonalise(grad)
        if self._group.decay:
            self._master.mul_(1 - self._rate * self._group.decay / self._group.rate_scale)
        self._master.addcmul_(grad, self._rate, value=-1)
