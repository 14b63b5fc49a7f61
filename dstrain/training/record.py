"""`run.json`: what an attempt was given, and whether it may continue the run in its folder."""

import uuid
from typing import Any

import torch

from dstrain.base.errors import UserError
from dstrain.config.recipe import AUTOMATIC, flatten
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import EngineRecord, Hardware, RunDefinition, RunRecord, Summary
from dstrain.runtime.devices import device_name
from dstrain.runtime.ranks import Ranks
from dstrain.tracking.provenance import code_versions
from dstrain.training.checkpoints.files import list_checkpoints
from dstrain.training.engine.ds_config import EngineSettings

_LIMITS = (
    "train.max_steps",
    "train.max_epochs",
    "train.max_minutes",
    "train.default_epochs",
    "valid.patience",
)
# These change neither the data nor any update that has been taken.
_FREE_TO_CHANGE = (
    *_LIMITS,
    "train.micro_batch_tokens",
    "train.activation_checkpointing",
    "train.compile",
    *AUTOMATIC,
    "train.max_skipped_steps",
    "valid.every_steps",
    "average.",
    "checkpoint.",
    "log.",
    "tracking.",
)


def describe(run: RunDefinition, run_id: str, settings: EngineSettings, ranks: Ranks) -> RunRecord:
    return RunRecord(
        **dict(run),
        id=run_id,
        engine=EngineRecord(
            ds_config=settings.name,
            zero_stage=settings.stage,
            precision=settings.precision,
            offload="+".join(settings.offload) or "none",
        ),
        deepspeed=settings.config,
        hardware=Hardware(
            device=device_name(ranks.device),
            world_size=ranks.size,
            nodes=len(set(ranks.hosts)),
            threads_per_rank=torch.get_num_threads(),
        ),
        code=code_versions(),
    )


def _compared(run: RunDefinition) -> dict[str, Any]:
    recipe = run.settings.model_dump(mode="json")
    return flatten(recipe | run.data.fingerprints | {"init": run.parents.weights})


def has_begun(run: RunFolder) -> bool:
    return bool(list_checkpoints(run.checkpoints)) or run.model.exists()


def continue_run(run: RunFolder, wanted: RunDefinition) -> tuple[str, bool]:
    """The run's id, and whether it has already finished as asked."""
    earlier = RunRecord.read(run.path)
    old, new = _compared(earlier or wanted), _compared(wanted)
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    forbidden = [
        f"{key} was {old.get(key)}, now {new.get(key)}"
        for key in changed
        if not key.startswith(_FREE_TO_CHANGE)
    ]
    has_checkpoint = bool(list_checkpoints(run.checkpoints))
    if forbidden and has_begun(run):
        raise UserError(
            f"{run.path} holds a run with other settings or data: {'; '.join(forbidden)}. "
            "Resume with the earlier ones, or give --out a new folder."
        )
    if earlier is None or forbidden:
        return uuid.uuid4().hex, False
    has_summary = Summary.read(run.path) is not None
    is_finished = has_summary and set(changed).isdisjoint(_LIMITS)
    if has_summary and not is_finished and not has_checkpoint:
        raise UserError(
            f"{run.path} has finished and has no checkpoint to go on from. Give --out a new folder."
        )
    return earlier.id, is_finished
