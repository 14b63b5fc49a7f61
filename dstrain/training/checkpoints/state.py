"""Everything that a checkpoint holds besides tensors."""

import math

from pydantic import BaseModel

from dstrain.data.stream import Cursor

Scores = dict[str, float]


def is_better(scores: Scores, best: Scores | None, metric: str) -> bool:
    """The metric decides if both have it; dev loss breaks ties and stands in."""
    if best is None:
        return True
    key = f"dev_{metric}"
    if metric != "loss" and key in scores and scores[key] != best.get(key, scores[key]):
        return scores[key] > best[key]
    return scores.get("dev_loss", math.inf) < best.get("dev_loss", math.inf)


class LoopState(BaseModel):
    step: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    # Sums over all ranks: since the start, and since the last line of metrics.
    totals: dict[str, float] = {}
    since_logged: dict[str, float] = {}
    validated_step: int = -1
    best: Scores | None = None
    validations_since_best: int = 0
    cursors: dict[str, dict[int, Cursor]] = {}
    loss_scaler: dict[str, float] = {}

    def note_validation(self, scores: Scores, metric: str) -> None:
        self.validated_step = self.step
        if is_better(scores, self.best, metric):
            self.best, self.validations_since_best = scores, 0
        else:
            self.validations_since_best += 1
