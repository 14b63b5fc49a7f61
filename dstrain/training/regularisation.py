"""`train.regularise`: dropout and agreement for a run that could learn its corpus by heart."""

from math import inf

import torch

from dstrain.base.messages import log
from dstrain.config.recipe import with_keys
from dstrain.config.schema import Recipe
from dstrain.runtime.devices import has_native_bf16, matmul_rate
from dstrain.runtime.ranks import Ranks
from dstrain.training.task import Task

# In a shorter run, dropout only slows learning; and agreement gains less than twice the epochs do.
_DROPOUT_EPOCHS, _AGREEMENT_EPOCHS = 6, 30
# By the least weights that the model has for each token of the corpus.
_DROPOUT = {1: 0.1, 4: 0.2}
# A pass does about three operations for each weight and token, at this share of the matmul rate.
_UTILIZATION = 0.5


def rate_for_choice(recipe: Recipe, ranks: Ranks) -> float:
    """The job's matmul rate, if a limit in minutes must be turned into epochs."""
    if not (recipe.train.regularise and recipe.train.max_minutes):
        return 0.0
    dtype = torch.bfloat16 if has_native_bf16(ranks.device) else torch.float32
    return ranks.sum([matmul_rate(ranks.device, dtype)])[0]


def regularised(task: Task, settled: Recipe | None, rate: float) -> Recipe:
    """A run that has begun keeps the choice that it has `settled` on."""
    recipe = task.recipe
    if not recipe.train.regularise or recipe.objective.name != "translation":
        return recipe
    if settled:
        agreement = settled.objective.model_dump().get("agreement", 0.0)
        stored = {"model.dropout": settled.model.dropout, "objective.agreement": agreement}
        return with_keys(recipe, stored) if settled.train.regularise else recipe
    weights_per_token = task.parameters / task.epoch_tokens
    rates = [each for ratio, each in _DROPOUT.items() if weights_per_token >= ratio]
    keys = {"model.dropout": max([recipe.model.dropout, *rates])}
    if (epochs := _epochs(task, rate, passes=2)) >= _AGREEMENT_EPOCHS:
        keys["objective.agreement"] = 1.0
    else:
        epochs = _epochs(task, rate, passes=1)
    if epochs < _DROPOUT_EPOCHS or not rates:
        return recipe
    words = " ".join(f"{key}={value:g}" for key, value in keys.items())
    log.info("Using %s, as the limit allows about %.0f epochs of a small corpus.", words, epochs)
    return with_keys(recipe, keys)


def _epochs(task: Task, rate: float, passes: int) -> float:
    train, tokens = task.recipe.train, task.epoch_tokens
    operations = 60 * train.max_minutes * rate * _UTILIZATION if train.max_minutes else inf
    return min(
        train.epoch_limit or inf,
        (train.max_steps or inf) * train.tokens_per_update / tokens,
        operations / (3 * passes * task.parameters * tokens),
    )
