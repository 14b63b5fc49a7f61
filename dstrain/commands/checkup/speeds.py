"""Training's own comparison of the fast path with the plain one, on invented sentences."""

import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from dstrain.base.languages import Direction
from dstrain.config.recipe import load_recipe
from dstrain.data.sentencepiece import SentencePieceTokenizer
from dstrain.data.sentences import Sentences, empty_block
from dstrain.model.initialisation import initialise
from dstrain.model.kernels.choice import allow_triton
from dstrain.model.transformer import Transformer
from dstrain.objectives.base import Row
from dstrain.objectives.batch import Batch
from dstrain.objectives.translation import Translation
from dstrain.runtime.devices import synchronize
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import can_record
from dstrain.training.engine.fast_path import Sample, speed_up
from dstrain.training.engine.step import Step

# A recipe, pieces and pairs that any device of the kind has room for.
_WORK = {"cuda": ("translate-base", 16000, 256), "cpu": ("translate-tiny", 8000, 16)}
_SECONDS = 0.3


def compare_paths(ranks: Ranks, dtype: torch.dtype) -> dict[str, Any]:
    """Tokens a second through both passes. All ranks must call this together."""
    device, rng = ranks.device, np.random.default_rng(0)
    name, pieces, pairs = _WORK[device.type]
    recipe = load_recipe(name)
    direction, special = Direction("zh", "ja"), SentencePieceTokenizer.special
    objective = Translation(
        Transformer(recipe.model, [pieces], direction, special), recipe.objective
    )
    initialise(objective.model, recipe.seed)
    step = Step(objective.to(device, dtype), [list(objective.parameters())], device)
    block = tuple(
        Sentences(rng.integers(max(special) + 1, pieces, lengths.sum()), lengths)
        for lengths in rng.integers(5, 50, (2, pairs))
    )
    sizes = [len(side.tokens) // 8 * 8 + 8 for side in block]
    sample = Sample(
        *(objective.collate([Row(each, direction, [0])], sizes) for each in (empty_block(2), block))
    )
    allow_triton(False)
    plain = _tokens_per_second(step, sample.real)
    compiles, replays = device.type == "cuda", can_record(device)
    with ranks.progress.unhurried():
        path = speed_up(step, [sample], ranks, dtype, compiles=compiles, replays=replays)
    fast = (
        {"fast_tokens_per_second": _tokens_per_second(step, sample.real)} if path.replayed else {}
    )
    return asdict(path) | {"plain_tokens_per_second": plain} | fast


def _tokens_per_second(step: Step, batch: Batch) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _SECONDS:
        start = time.perf_counter()
        list(step.passes(batch))
        synchronize(step.device)
        times.append(time.perf_counter() - start)
    return batch.counts.tokens / min(times)
