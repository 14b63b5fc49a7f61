"""Every use of DeepSpeed's internals, and why its version is pinned."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.training.engine.partitions import Partition

LOSS_SCALER_STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


def import_deepspeed() -> ModuleType:
    # Its autotuner, which dstrain never uses, would spend 1.4 s importing MLflow on every rank.
    hidden = "mlflow" not in sys.modules
    if hidden:
        sys.modules["mlflow"] = None  # type: ignore[assignment]
    # Spares a warning that no GPU was found.
    os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
    try:
        import deepspeed
    finally:
        if hidden:
            del sys.modules["mlflow"]
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    # Otherwise joining a process group probes the compiler and, on a CPU, builds an op.
    deepspeed.ops.__compatible_ops__ = {}
    module: ModuleType = deepspeed
    return module


@contextmanager
def with_linear(linear: Callable[..., Tensor]) -> Iterator[None]:
    """ZeRO-3 replaces torch's `linear` for good, and a later run could not compile its own."""
    before, F.linear = F.linear, linear
    try:
        yield
    finally:
        F.linear = before


def dynamic_loss_scaler(engine: Any) -> Any:
    scaler = getattr(engine.optimizer, "loss_scaler", None)
    if not getattr(scaler, "dynamic", False):
        return None
    # The loop counts skipped steps, and stops with a message that says what to do.
    vars(scaler)["raise_error_at_min_scale"] = False
    return scaler


def skip_reduction(engine: Any) -> None:
    """With one rank, DeepSpeed would still copy every gradient twice to reduce it."""
    if engine.zero_optimization_stage() <= 1 and not hasattr(engine.optimizer, "reduce_gradients"):
        engine.enable_backward_allreduce = False


def locate_partitions(
    engine: Any, groups: Sequence[Mapping[str, Tensor]], flats: Sequence[Tensor], rank: int
) -> list[Partition]:
    """If there are `flats`, DeepSpeed knows those in place of each group's weights."""
    partitions = []
    for number, group in enumerate(groups):
        first = 0
        for name, weight in group.items():
            shape = tuple(getattr(weight, "ds_shape", weight.shape))
            master, start, size, offset = _share(
                engine, flats[number] if flats else weight, number, rank
            )
            low, high = max(start, first), min(start + size, first + prod(shape))
            span = (low - first, high - low) if low < high else (0, 0)
            partitions.append(Partition(name, shape, *span, master, offset + low - start))
            first += prod(shape) if flats else 0
    return partitions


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
