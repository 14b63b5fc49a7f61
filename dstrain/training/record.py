"""`run.json`: what a run was started with, and whether a new start may continue it."""

import uuid
from typing import Any

from dstrain.base.errors import UserError
from dstrain.config.recipe import flatten
from dstrain.config.schema import Recipe
from dstrain.runs.folder import RunFolder
from dstrain.training.checkpoints.files import list_checkpoints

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
    "train.max_skipped_steps",
    "valid.every_steps",
    "average.",
    "checkpoint.",
    "log.",
    "tracking.",
)


def differences(earlier: dict[str, Any], record: dict[str, Any]) -> dict[str, str]:
    """For each setting that differs, a description of how."""

    def settings(run: dict[str, Any]) -> dict[str, Any]:
        # Validating fills in the keys that an earlier release did not have.
        recipe = Recipe.model_validate(run["recipe"]).model_dump(mode="json")
        return flatten(recipe | run["data"]["fingerprints"] | {"init": run["parents"]["weights"]})

    old, new = settings(earlier), settings(record)
    return {
        key: f"{key} was {old.get(key)}, now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key)
    }


def continue_record(run: RunFolder, record: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """`record` with the run's identity, and whether the run has already finished as asked."""
    earlier = run.read("run")
    changed = differences(earlier, record) if earlier else {}
    forbidden = [text for key, text in changed.items() if not key.startswith(_FREE_TO_CHANGE)]
    has_checkpoint = bool(list_checkpoints(run.checkpoints))
    if forbidden and (has_checkpoint or run.model.exists()):
        raise UserError(
            f"{run.path} holds a run with other settings or data: {'; '.join(forbidden)}. "
            "Resume with the earlier ones, or give --out a new folder."
        )
    if earlier is None or forbidden:
        return record | {"id": uuid.uuid4().hex}, False
    has_summary = run.read("summary") is not None
    is_finished = has_summary and not changed.keys() & set(_LIMITS)
    if has_summary and not is_finished and not has_checkpoint:
        raise UserError(
            f"{run.path} has finished and has no checkpoint to go on from. Give --out a new folder."
        )
    return record | {"id": earlier["id"]}, is_finished
