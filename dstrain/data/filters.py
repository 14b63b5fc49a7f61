"""Which training pairs are dropped. Lengths are in pieces, which compare across scripts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dstrain.base.errors import UserError

# In shorter sentences a lopsided pair is often right: one word for a whole phrase.
RATIO_FROM_LENGTH = 16


@dataclass(frozen=True)
class Filters:
    """A limit of 0 turns that filter off."""

    keep_empty: bool = False
    keep_repeats: bool = False
    keep_overlap: bool = False
    keep_copies: bool = False
    max_length: int = 256
    max_ratio: float = 3.0

    def __post_init__(self) -> None:
        if self.max_length < 0:
            raise UserError("--max-length must be a number of pieces, or 0 for no limit.")
        if not (self.max_ratio == 0 or self.max_ratio >= 1):
            raise UserError("--max-ratio must be 1 or more, or 0 for no limit.")

    def by_length(self, source: np.ndarray, target: np.ndarray) -> dict[str, np.ndarray]:
        """For each reason, a mask of the pairs that it drops."""
        shorter, longer = np.minimum(source, target), np.maximum(source, target)
        has_ratio = (longer >= RATIO_FROM_LENGTH) & (shorter > 0) & (self.max_ratio > 0)
        return {
            "too_long": longer > (self.max_length or np.inf),
            "bad_ratio": has_ratio & (longer > self.max_ratio * shorter),
        }


def kept_pairs(reasons: Mapping[str, ArrayLike], counts: Counter[str]) -> np.ndarray:
    """The indices that no mask drops. Each dropped pair counts under its first reason."""
    masks = np.array(list(reasons.values()), bool)
    firsts = masks.argmax(0)[masks.any(0)]
    counts.update({reason: int((firsts == at).sum()) for at, reason in enumerate(reasons)})
    return np.flatnonzero(~masks.any(0))
