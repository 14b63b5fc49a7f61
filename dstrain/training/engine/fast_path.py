"""Compiling and recording the step, and keeping the result only if it equals the plain path's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from dstrain.base.errors import first_line
from dstrain.base.messages import log
from dstrain.config.schema import TrainSettings
from dstrain.model.dropout import without_dropout
from dstrain.model.kernels.choice import allow_triton, uses_triton
from dstrain.objectives.batch import Batch
from dstrain.runtime.ranks import Ranks
from dstrain.training.engine.step import Step

# The distance between the two paths' results, relative to their size, by bytes per number.
TOLERANCES = {2: 0.1, 4: 0.01}
# Times the mean loss: fp16's gradients then neither vanish nor overflow.
_CHECK_SCALE = 64
# Compiling is reckoned at 50 s and to save a third of a run, which without it has this utilisation.
_REPAYING_SECONDS, _UNCOMPILED_UTILIZATION = 150, 0.2


class Sample(NamedTuple):
    """Two batches of one layout. A step is recorded on the first, and checked on the second."""

    empty: Batch
    real: Batch


@dataclass(frozen=True)
class StepPath:
    """How a run's steps are computed."""

    attention: str
    compiled: bool = False
    replayed: bool = False
    # Why the plain path runs, if the fast one was tried.
    fallback: str | None = None


def repays_compiling(train: TrainSettings, epoch_tokens: int, parameters: int, rate: float) -> bool:
    """Whether the whole run is long enough, on devices of this total matmul `rate`."""
    tokens = min(
        (train.max_steps or inf) * train.tokens_per_update,
        (train.epoch_limit or inf) * epoch_tokens,
    )
    # Six operations for each weight, of which about half act on a token.
    seconds = 3 * tokens * parameters / (_UNCOMPILED_UTILIZATION * rate)
    return min(seconds, 60 * (train.max_minutes or inf)) >= _REPAYING_SECONDS


def speed_up(
    step: Step,
    samples: Sequence[Sample],
    ranks: Ranks,
    dtype: torch.dtype,
    *,
    compiles: bool,
    replays: bool,
) -> StepPath:
    """All ranks must call this together, and end on the same path."""
    settings = step.objective.model.settings
    allow_triton(True)
    has_triton = uses_triton(step.device, dtype, settings.width // settings.heads)
    attention = "triton" if has_triton else "grouped"
    if not compiles and not replays:
        return StepPath(attention)
    failure = "Triton's attention does not run" if step.device.type == "cuda" else None
    if has_triton or not failure:
        try:
            failure = _difference(step, samples, TOLERANCES[dtype.itemsize], compiles, replays)
        except Exception as error:  # The compiler's errors and CUDA's share no base class.
            failure = first_line(error)
    if failure := next(filter(None, ranks.gather(failure)), None):
        log.warning("Training on the plain path, as the fast one fails here: %s", failure)
        step.make_plain()
        allow_triton(False)
        return StepPath("grouped", fallback=failure)
    return StepPath(attention, compiles, replays)


def _difference(
    step: Step, samples: Sequence[Sample], tolerance: float, compiles: bool, replays: bool
) -> str | None:
    with without_dropout(step.objective), _without_zero_matrices(step):
        allow_triton(False)
        expected = [_loss_and_gradient(step, sample.real) for sample in samples]
        allow_triton(True)
        if compiles:
            log.info("Compiling the layers.")
            step.compile([sample.empty for sample in samples])
        if replays:
            step.record([sample.empty for sample in samples])
        for sample, plain in zip(samples, expected, strict=True):
            fast = _loss_and_gradient(step, sample.real)
            for name, ours, theirs in zip(("loss", "gradient"), fast, plain, strict=True):
                size, distance = (
                    float(torch.linalg.vector_norm(each, dtype=torch.float32))
                    for each in (theirs, ours - theirs)
                )
                # Where the plain result is not finite, the loop skips the step on either path.
                if size < inf and not distance <= tolerance * size:
                    return f"its {name} is {distance:.2g} away from one of size {size:.2g}"
    return None


def _loss_and_gradient(step: Step, batch: Batch) -> tuple[Tensor, Tensor]:
    step.scale.fill_(_CHECK_SCALE / max(batch.counts.divisor, _CHECK_SCALE))
    sums, grads = step.passes(batch)
    return sums["loss"].clone(), torch.cat(grads)


@contextmanager
def _without_zero_matrices(step: Step) -> Iterator[None]:
    """Matrices that start at zero would hide a fault in the layers behind them."""
    weights = (weight.data for group in step.groups for weight in group)
    zeros = [weight for weight in weights if weight.dim() == 2 and not weight.any()]
    generator = torch.Generator(step.device).manual_seed(0)
    for weight in zeros:
        weight.normal_(0, 0.5 * weight.shape[1] ** -0.5, generator=generator)
    try:
        yield
    finally:
        for weight in zeros:
            weight.zero_()
