"""What a checkpoint holds besides tensors, and when there should be none."""

from typing import Any

from dstrain.training.attempt import Attempt
from dstrain.training.checkpoints.files import CheckpointWriter

# fp16 overflows this many times in a row whenever it has tried too high a loss scale.
_LOSS_SCALE_SKIPS = 2


def begin_checkpoint(attempt: Attempt, writer: CheckpointWriter) -> None:
    state, scaler = attempt.state, attempt.engine.loss_scaler_state
    # Weights that give no finite gradient must not push out a good checkpoint.
    if not state.step or state.skipped_in_a_row > (_LOSS_SCALE_SKIPS if scaler else 0):
        return
    with attempt.clock.timing("save"):
        attempt.meter.fold()
        cursors: dict[str, dict[int, Any]] = {split: {} for split in state.cursors}
        for share in attempt.ranks.gather(state.cursors):
            for split, positions in share.items():
                cursors[split] |= positions
        whole = state.model_copy(update={"cursors": cursors, "loss_scaler": scaler})
        keep = attempt.task.recipe.checkpoint.keep + state.skipped_in_a_row
        writer.begin(state.step, whole.model_dump(mode="json"), keep)
