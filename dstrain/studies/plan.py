"""`dstrain plan`: what a recipe or a study would need, before the budget is spent."""

import logging
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from dstrain.base.errors import RunError, UnsupportedError, UserError
from dstrain.base.files import Paths, as_list, digest
from dstrain.base.messages import log
from dstrain.base.parallel import in_new_process
from dstrain.base.variables import NATIVE_ONLY, SLOTS
from dstrain.config.recipe import Described, load_recipe
from dstrain.config.schema import Recipe
from dstrain.config.shipped import shipped_names
from dstrain.config.yaml_files import read_mapping
from dstrain.runtime.child import obey_parent
from dstrain.runtime.joining import join_ranks
from dstrain.studies import projection
from dstrain.studies.corpus import Corpus
from dstrain.studies.folder import Record, StudyFolder
from dstrain.studies.graph import Graph
from dstrain.studies.local import slots_for
from dstrain.studies.start import run_here, run_imports, started
from dstrain.training.memory import refusing_out_of_memory
from dstrain.training.request import Request
from dstrain.training.trial import Trial, run_trial

_DEVICES = (1, 2, 4, 8)
_MAX_DEVICES, _MAX_SECONDS = 1 << 16, 3600


def plan(
    recipe: Described,
    *,
    data: Paths | None = None,
    out: str | Path | None = None,
    ds_config: str | Path | None = None,
    devices: Sequence[int] = (),
    bandwidth: float | None = None,
    seconds: float = 15.0,
    overrides: Mapping[str, Any] | None = None,
    **corpus: Any,
) -> dict[str, Any]:
    """For a recipe on `data`, or for a study with the corpus and `out` that it would be given."""
    if not all(1 <= count <= _MAX_DEVICES for count in devices):
        raise UserError(f"--devices must be from 1 to {_MAX_DEVICES}.")
    if not 0 < seconds <= _MAX_SECONDS or not (bandwidth is None or 0 < bandwidth < math.inf):
        raise UserError(f"--bandwidth must be above 0, and --seconds from 0 to {_MAX_SECONDS}.")
    if _is_study(recipe):
        if out is None or data or ds_config or devices:
            raise UserError(
                "A study is planned with its corpus and --out, as for `dstrain study`. Its stages "
                "name their data, DeepSpeed configs and devices."
            )
        folder = StudyFolder(out)
        graph = Graph(recipe, Corpus(**corpus), folder, overrides or {}, {})
        return _plan_study(graph, folder, bandwidth, seconds)
    settings = load_recipe(recipe, overrides)
    if not data or out or any(corpus.values()):
        raise UserError("A recipe is planned on a prepared corpus. Give --data, and no other.")
    request, devices = _request(settings, as_list(data), ds_config), devices or _DEVICES
    try:
        trial = in_new_process(_try, request, seconds, {})
    except UnsupportedError as error:
        sizes = _state_sizes(request, max(devices))
        raise UnsupportedError(f"There can be no trial on this device. {error} {sizes}") from error
    bandwidth = bandwidth or projection.ASSUMED_BANDWIDTH[trial.is_gpu]
    stages = range(0 if trial.engine.precision == "fp32" or trial.engine.stage == 0 else 1, 4)
    return {
        "measured": _measured(trial),
        "bandwidth": bandwidth,
        "may_stop_early": settings.valid.patience > 0,
        "memory": [projection.memory(trial, stage, n) for n in devices for stage in stages],
        "time": [projection.timing(trial, settings, n, bandwidth) for n in devices],
    }


def _state_sizes(request: Request, devices: int) -> str:
    count = request.plan()[0].parameters
    optimizer = 8 if request.recipe.optimizer.name == "adam" else 4
    sizes = (
        projection.bytes_per_parameter(2, 6, optimizer + 4, stage, devices) for stage in (1, 2, 3)
    )
    return (
        f"On {devices} devices in half precision, the state of its {count:,} parameters is "
        f"projected at {', '.join(f'{count * size / 1e9:.1f}' for size in sizes)} GB each for ZeRO "
        "stages 1, 2 and 3."
    )


def _is_study(given: Described) -> bool:
    shipped = shipped_names("study_files", ".yaml")
    if isinstance(given, Mapping):
        return "stages" in given or given.get("extends") in shipped
    path = Path(given)
    return str(given) in shipped or (path.is_file() and _is_study(read_mapping(path, "recipe")))


def _request(recipe: Recipe, data: Sequence[str | Path], ds_config: str | Path | None) -> Request:
    return Request("trial", recipe, data, "", ds_config, {}, time.time())


def _try(request: Request, seconds: float, environment: dict[str, str]) -> Trial:
    """For a process of its own, as a peak of memory cannot be reset."""
    os.environ.update(environment, RANK="0", WORLD_SIZE="1")
    obey_parent()
    log.setLevel(logging.ERROR)
    with redirect_stdout(sys.stderr), refusing_out_of_memory():
        return run_trial(request, join_ranks(), seconds)


def _measured(trial: Trial) -> dict[str, Any]:
    names = ("device", "parameters", "steps", "validation_seconds", "save_seconds", "start_seconds")
    return {name: getattr(trial, name) for name in names} | {
        "ds_config": trial.engine.name,
        "peak_memory_gb": trial.peak_bytes / 1e9,
    }


def _plan_study(
    graph: Graph, folder: StudyFolder, bandwidth: float | None, seconds: float
) -> dict[str, Any]:
    earlier = Record.read(folder.path)
    with started(graph, folder):
        try:
            run_imports(graph, folder)
            run_here(graph, folder, ("vocab", "prepare"))
        finally:
            # A study that has run here stays the one that is reported.
            if earlier:
                earlier.write(folder.path)
    slots = slots_for(graph.record)
    environment = {SLOTS: f"0/{slots.per_host}", NATIVE_ONLY: "1"}
    trials: dict[str, Trial | str] = {}
    stages, ends = [], dict.fromkeys(graph.record.jobs, 0.0)
    for key, job in graph.record.jobs.items():
        ends[key] = max((ends[parent] for parent in job.after), default=0)
        if key not in graph.trainings:
            continue
        recipe, (_, config, data, _) = graph.shaped_recipe(key), graph.trainings[key]
        if failed := next((each for each in data if not folder.is_done(each)), None):
            raise RunError(f"Preparing {failed.name} failed. See `dstrain status {folder.path}`.")
        # Stages that differ in nothing that takes time, such as the seed, share a trial.
        shape = recipe.model_dump(include={"model", "objective", "data", "train"})
        engine = config and config.read_text("utf-8")
        alike = digest(
            [shape, recipe.optimizer.name, recipe.valid.beam, engine, [x.id for x in data]]
        )
        if alike not in trials:
            log.info("Trying %s.", job.name)
            request = _request(recipe, [folder.path / each.folder for each in data], config)
            try:
                trials[alike] = in_new_process(_try, request, seconds, environment)
            except UnsupportedError as error:
                trials[alike] = str(error)
        row = {"stage": job.name, "is_done": folder.is_done(job)}
        if isinstance(trial := trials[alike], str):
            stages.append(row | {"warning": trial})
            continue
        unit, amount = job.needs
        count = amount * slots.per_host if unit == "node" and trial.is_gpu else amount
        speed = bandwidth or projection.ASSUMED_BANDWIDTH[trial.is_gpu]
        figures = projection.memory(trial, trial.stage(count), count)
        figures |= projection.timing(trial, recipe, count, speed)
        stages.append(row | {"parameters": trial.parameters} | figures)
        ends[key] += 0 if row["is_done"] else figures["hours"]
    left: list[dict[str, Any]] = [row for row in stages if "hours" in row and not row["is_done"]]
    totals = {name: sum(row[name] for row in left) for name in ("device_hours", "cost")}
    here = len(slots.hosts) * slots.per_host
    return totals | {
        "stages": stages,
        "may_stop_early": any(each.recipe.valid.patience for each in graph.trainings.values()),
        "longest_chain_hours": max(ends.values()),
        "devices_here": here,
        "hours_here": max(max(ends.values()), totals["device_hours"] / here),
    }
