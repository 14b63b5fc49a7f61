"""Which tokens Mask-Predict keeps after a pass, and which it masks again."""

import torch
from torch import Tensor

from dstrain.model.inputs import Packed

# The first two are adjacent.
_NEIGHBOURS = 6
# What a new token loses, in log-probability: as a repeat; and, times its own, beside a surer one.
_REPEAT_PENALTY, _ADJACENT_PENALTY = 10, 4


def remasked_counts(lengths: Tensor, iteration: Tensor | int, iterations: int) -> Tensor:
    return (lengths * (iterations - iteration) // iterations).clamp(min=1)


def lowest(priorities: Tensor, text: Packed, iteration: Tensor, iterations: int) -> Tensor:
    """Whether each token is among those of its sentence that `iteration` masks again."""
    starts, stops = text.own
    is_real = stops > starts
    # By sentence and then by priority, so that a token's position is its rank in its sentence.
    order = priorities.clamp(max=0).argsort(stable=True)
    order = order[starts.where(is_real, len(starts))[order].argsort(stable=True)]
    counts = remasked_counts(stops - starts, iteration, iterations)
    return torch.empty_like(is_real).scatter_(0, order, is_real & (text.positions < counts))


def spaced_priorities(scores: Tensor, is_new: Tensor, text: Packed) -> Tensor:
    """Tokens of one pass are chosen blind to each other, so neighbours repeat and clash.

    Of two such tokens the weaker waits for the next pass, and early positions go first.
    """
    starts, stops = text.own[..., None]
    turns = torch.arange(_NEIGHBOURS, device=scores.device)
    offsets = (turns // 2 + 1) * (1 - turns % 2 * 2)
    near = (starts + text.positions[:, None] + offsets).clamp(starts, stops - 1).clamp(min=0)
    priorities = scores - text.positions / (stops - starts)[:, 0].clamp(min=1)
    repeats = (text.tokens[near] == text.tokens[:, None]) & (scores[near] > scores[:, None])
    clashes = is_new[near[:, :2]] & (priorities[near[:, :2]] > priorities[:, None])
    penalties = _REPEAT_PENALTY * repeats.any(1) - _ADJACENT_PENALTY * scores * clashes.any(1)
    return priorities - penalties * is_new
