"""From a trial on one device to memory, hours and cost on several. See docs/planning.md."""

import math
from typing import Any

from dstrain.config.schema import Recipe
from dstrain.training.duration import epoch_limit
from dstrain.training.memory import too_few_tokens
from dstrain.training.trial import Trial

# GB of a tensor summed a second, as `doctor` reports it.
ASSUMED_BANDWIDTH = {True: 10.0, False: 1.0}


def state_bytes(trial: Trial, stage: int, devices: int) -> float:
    """Weights, gradients and optimiser state on one device."""
    settings = trial.engine
    is_half = settings.precision != "fp32" and settings.stage > 0
    weights, gradients = (2, 6) if is_half else (4, 4)
    # From stage 1, the optimiser has its own fp32 copy of its share of the weights.
    optimizer = trial.optimizer_bytes / trial.parameters + 4 * (stage > 0)
    if trial.is_gpu:
        optimizer *= "optimizer" not in settings.offload or stage < 1
        weights *= "param" not in settings.offload or stage < 3
    return trial.parameters * bytes_per_parameter(weights, gradients, optimizer, stage, devices)


def bytes_per_parameter(
    weights: float, gradients: float, optimizer: float, stage: int, devices: int
) -> float:
    shared_from = ((optimizer, 1), (gradients, 2), (weights, 3))
    return sum(size / (devices if stage >= lowest else 1) for size, lowest in shared_from)


def memory(trial: Trial, stage: int, devices: int) -> dict[str, Any]:
    change = state_bytes(trial, stage, devices) - state_bytes(trial, trial.engine.stage, 1)
    largest = trial.room.largest_rows(change)
    rows = max(1, min(largest, trial.room.wanted_rows, math.ceil(trial.rows / devices)))
    activations = (rows - trial.micro_batch_rows) * trial.room.row_bytes
    return {
        "devices": devices,
        "zero_stage": stage,
        "peak_memory_gb": (trial.peak_bytes + change + activations) / 1e9,
        "largest_micro_batch_tokens": int(max(0, largest) * trial.row_tokens),
        "is_measured": devices == 1 and stage == trial.engine.stage,
    }


def timing(trial: Trial, recipe: Recipe, devices: int, bandwidth: float) -> dict[str, Any]:
    rows, stage = math.ceil(trial.rows / devices), trial.stage(devices)
    passes = math.ceil(rows / trial.micro_batch_rows)
    # In units of one all-reduce of the gradients; a gather or a scatter is half of one.
    traffic = (1, 1, passes / 2 + 0.5, 1.5 * passes)[stage]
    traffic += 0.5 if recipe.optimizer.name == "muon" else 0
    talking = (devices > 1) * traffic * 4 * trial.parameters / (bandwidth * 1e9)
    step = rows * trial.row_seconds + trial.update_seconds / (devices if stage else 1) + talking
    tokens, train, valid = trial.rows * trial.row_tokens, recipe.train, recipe.valid
    epochs = epoch_limit(train, trial.parameters, trial.epoch_tokens) or math.inf
    steps = min(train.max_steps or math.inf, epochs * trial.epoch_tokens / tokens)
    validation = trial.validation_seconds / devices
    closing_validations = 2 if recipe.average.final else 1
    ending = trial.start_seconds + closing_validations * validation + trial.save_seconds
    each = step + (validation / valid.every_steps if valid.every_steps else 0)
    each += trial.save_seconds * max(
        1 / (recipe.checkpoint.every_steps or math.inf),
        step / (60 * recipe.checkpoint.every_minutes or math.inf),
    )
    steps = max(1, min(steps, (60 * (train.max_minutes or math.inf) - ending) / each))
    hours = (ending + steps * each) / 3600
    return {
        "devices": devices,
        "steps": math.ceil(steps),
        "step_seconds": step,
        "tokens_per_second": tokens / step,
        "communication_share": talking / step,
        "hours": hours,
        "device_hours": hours * devices,
        "cost": hours * devices * recipe.tracking.price_per_device_hour,
        "warning": too_few_tokens(trial.rows, round(tokens), devices, trial.is_gpu),
    }
