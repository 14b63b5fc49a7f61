"""`train.scale_epochs`: how long a run with no limit trains."""

from dataclasses import replace

from dstrain.base.messages import log
from dstrain.config.recipe import with_keys
from dstrain.config.schema import Recipe, TrainSettings
from dstrain.training.task import Task

# The epochs of a corpus that has a token for each weight.
_EPOCHS = 20
_MOST_EPOCHS = 100


def epoch_limit(train: TrainSettings, weights: int, epoch_tokens: int) -> float | None:
    """A smaller corpus repays more epochs, though fewer steps, and so does a larger model."""
    if train.has_limit or not train.scale_epochs:
        return train.epoch_limit
    scaled = round(_EPOCHS * (weights / max(epoch_tokens, 1)) ** 0.5)
    return max(train.default_epochs, min(scaled, _MOST_EPOCHS))


def with_duration(task: Task, settled: Recipe | None) -> Task:
    """A run that has begun with no limit keeps the duration that it has `settled` on."""
    train = task.recipe.train
    if train.has_limit or not train.scale_epochs:
        return task
    if settled and not settled.train.has_limit:
        epochs = settled.train.epoch_limit
    else:
        epochs = epoch_limit(train, task.parameters, task.epoch_tokens)
        log.info("No limit is set, so this run has %g epochs. train.max_minutes sets one.", epochs)
    return replace(task, recipe=with_keys(task.recipe, {"train.default_epochs": epochs}))
