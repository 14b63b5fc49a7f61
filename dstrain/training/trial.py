"""A few real steps, a validation and a save in a process of their own, for `plan` to go by."""

import tempfile
import time
from dataclasses import dataclass, replace
from importlib import import_module
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from dstrain.runs.folder import RunFolder
from dstrain.runtime.devices import device_name, peak_memory
from dstrain.runtime.ranks import Ranks
from dstrain.tracking.client import set_mlflow_defaults
from dstrain.tracking.usage import Usage
from dstrain.training.assembly import assemble
from dstrain.training.engine.ds_config import EngineSettings, load_engine_settings
from dstrain.training.memory import CPU_MICRO_BATCH_TOKENS, Room
from dstrain.training.record import describe
from dstrain.training.regularisation import rate_for_choice
from dstrain.training.request import Request
from dstrain.training.task import Task

_FEWEST_STEPS, _MOST_STEPS = 4, 200


@dataclass(frozen=True)
class Trial:
    device: str
    is_gpu: bool
    engine: EngineSettings
    # Without a DeepSpeed config of the user's, several devices may get another stage.
    stage_on_several: int
    parameters: int
    optimizer_bytes: int
    # Of the recipe's own update, which may be larger than the trial's.
    rows: int
    row_tokens: float
    epoch_tokens: int
    room: Room
    micro_batch_rows: int
    peak_bytes: int
    row_seconds: float
    update_seconds: float
    validation_seconds: float
    save_seconds: float
    start_seconds: float
    steps: int

    def stage(self, devices: int) -> int:
        return self.stage_on_several if devices > 1 else self.engine.stage


def _for_trial(task: Task, rows: int, is_gpu: bool) -> tuple[Task, int]:
    """The task with no limit or interruption, and how many times smaller its update is."""
    recipe, share = task.recipe, 1
    tokens = recipe.train.tokens_per_update
    # An update of many micro-batches takes that many times one, so a CPU tries only one.
    most = recipe.train.micro_batch_tokens or CPU_MICRO_BATCH_TOKENS
    while not is_gpu and tokens / share >= 2 * most and share < rows:
        share *= 2
    limits = {"max_steps": 1 << 40, "max_minutes": None, "max_epochs": None}
    changes: dict[str, dict[str, Any]] = {
        "train": {"tokens_per_update": tokens // share} | limits,
        "valid": {"every_steps": 0, "patience": 0},
        "average": {"final": None},
        "checkpoint": {"every_steps": 0, "every_minutes": 0},
        "log": {"every_steps": 1},
    }
    sections = {key: getattr(recipe, key).model_copy(update=changes[key]) for key in changes}
    return replace(task, recipe=recipe.model_copy(update=sections)), share


def run_trial(request: Request, ranks: Ranks, seconds: float) -> Trial:
    is_gpu = ranks.device.type == "cuda"
    with tempfile.TemporaryDirectory(prefix="dstrain-trial-") as folder:
        run, request = RunFolder(folder), replace(request, out=folder)
        task, parents = request.plan(rate_for_choice(request.recipe, ranks))
        objective = task.empty_objective(torch.device("meta"))
        task, share = _for_trial(task, task.row_shape(objective).rows, is_gpu)
        settings = load_engine_settings(request.ds_config, ranks.device)
        record = describe(request.define(task, parents), "trial", settings, ranks)
        usage = Usage(run, record, request.started_at, writes=False)
        trainer, room = assemble(task, settings, parents, run, ranks, usage, lambda *_: False)
        start_seconds = usage.seconds
        if task.recipe.tracking.mlflow:
            # For the memory that it takes. Creating a database as well would cost seconds.
            set_mlflow_defaults()
            import_module("mlflow.store.tracking.sqlalchemy_store")
        trainer.take_step()
        deadline, state = time.monotonic() + seconds, trainer.attempt.state
        while state.step < (_MOST_STEPS if time.monotonic() < deadline else _FEWEST_STEPS):
            trainer.take_step()
        lines = run.read_metrics()[0]
        trainer.conclude()
        trainer.feed.close()

    tokens_by_step = np.diff([0, *(line["tokens"] for line in lines)])
    durations = (tokens_by_step / [line["tokens_per_second"] for line in lines]).tolist()
    warm = len(lines) // 3
    step = fmean(durations[warm:])
    update = step * median(line["time_update"] for line in lines[warm:])
    tried_rows = task.row_shape(objective).rows
    engine = trainer.attempt.engine
    states = map(engine.state_of, engine.partitions)
    on_several = load_engine_settings(request.ds_config, ranks.device, 2, task.parameters)
    return Trial(
        device=device_name(ranks.device),
        is_gpu=is_gpu,
        engine=settings,
        stage_on_several=on_several.stage,
        parameters=task.parameters,
        optimizer_bytes=sum(each[k].nbytes for each in states for k in each if k != "weight"),
        rows=tried_rows * share,
        row_tokens=fmean(tokens_by_step) / tried_rows,
        epoch_tokens=sum(task.tokens_per_side(objective)),
        room=room,
        micro_batch_rows=min(room.wanted_rows, room.largest_rows()),
        peak_bytes=peak_memory(ranks.device),
        row_seconds=(step - update) / tried_rows,
        update_seconds=update,
        validation_seconds=state.totals["validation_seconds"],
        save_seconds=state.totals["save_seconds"],
        start_seconds=start_seconds + max(0, sum(durations[:warm]) - warm * step),
        steps=len(lines),
    )
