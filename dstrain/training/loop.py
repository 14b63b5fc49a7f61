"""The training loop: it decides when to step, log, validate, save and stop."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from dstrain.base.errors import UserError
from dstrain.base.messages import log
from dstrain.base.seeds import Purpose
from dstrain.objectives.batch import Counts
from dstrain.training.attempt import Attempt
from dstrain.training.checkpoints.files import CheckpointWriter
from dstrain.training.checkpoints.saver import begin_checkpoint
from dstrain.training.feed import Feed, Update
from dstrain.training.profile import profiling
from dstrain.training.schedule import learning_rate, nearest_limit
from dstrain.training.selection import Selection

# Given whether this attempt has taken a step, and the seconds that it could need to stop.
ShouldStop = Callable[[bool, float], bool]
INTERRUPTED = "interrupted"
# After a failure, a checkpoint that is being written gets this long.
_LAST_WRITE_SECONDS = 20


class Trainer:
    def __init__(
        self, attempt: Attempt, feed: Feed, selection: Selection, should_stop: ShouldStop
    ) -> None:
        self.attempt, self.feed, self.selection = attempt, feed, selection
        self._recipe, self._state, self._clock = attempt.task.recipe, attempt.state, attempt.clock
        self._writer = CheckpointWriter(attempt.run.checkpoints, attempt.engine, attempt.ranks)
        self._should_stop, self._first_step = should_stop, attempt.state.step
        self._seconds_for_validation, self._rate = math.inf, 0.0

    def train(self, profiles: bool) -> str:
        """Train to the end or to a signal, save, and return the reason for stopping."""
        attempt = self.attempt
        with attempt.progress_line, ExitStack() as cleanup:
            cleanup.callback(self._writer.wait, _LAST_WRITE_SECONDS)
            with profiling(attempt.run.profile if profiles else None, attempt.ranks) as note_step:
                with attempt.ranks.progress.unhurried():
                    reason = self.take_step()
                while reason is None:
                    note_step()
                    reason = self.take_step()
            self.conclude(validates=reason != INTERRUPTED)
        return reason

    def take_step(self) -> str | None:
        attempt, state, recipe = self.attempt, self._state, self._recipe
        if 0 < recipe.valid.patience <= state.validations_since_best:
            return "patience"
        start = time.monotonic()
        update, counts, time_spent, is_save_due, is_interrupted = self._agree_on_next_update()
        progress, limit = nearest_limit(recipe.train, state.step, attempt.meter.epochs, time_spent)
        if progress >= 1 or is_interrupted:
            return limit if progress >= 1 else INTERRUPTED

        with self._clock.timing("step"):
            self._apply(update, counts, progress)
        attempt.meter.seconds += time.monotonic() - start
        attempt.progress_line.update(state.step, progress)
        attempt.usage.save_now_and_then()
        if _is_multiple(state.step, recipe.log.every_steps):
            self._log()
        if _is_multiple(state.step, recipe.valid.every_steps):
            self.selection.validate(self._seconds_for_validation)
        if is_save_due or _is_multiple(state.step, recipe.checkpoint.every_steps):
            begin_checkpoint(attempt, self._writer)
        return None

    def conclude(self, validates: bool = True) -> None:
        if validates:
            self._log()
            if self._state.validated_step != self._state.step:
                self.selection.validate(self._seconds_for_validation)
            if choice := self._recipe.average.final:
                self.selection.try_average(choice, self._seconds_for_validation)
        begin_checkpoint(self.attempt, self._writer)
        with self._clock.timing("flush"):
            self._writer.finish()

    def _agree_on_next_update(self) -> tuple[Update, Counts, float, bool, bool]:
        """One exchange: the update's counts, rank 0's clock, and any rank's signal or bad shard."""
        ranks, clock, start = self.attempt.ranks, self._clock, time.monotonic()
        update, failure = Update([], {}), None
        try:
            self._writer.check()
            update = next(self.feed)
        except (UserError, OSError) as error:
            failure = error
        self.attempt.meter.data_wait += time.monotonic() - start
        counts = np.sum([Counts(), *(batch.counts for batch in update.batches)], axis=0).tolist()
        dev_size = self.selection.validator.tokens / self._recipe.train.tokens_per_update
        readings = [clock.spent(dev_size), clock.seconds_for_validation(), clock.is_save_due()]
        stops = self._should_stop(self._state.step > self._first_step, clock.seconds_to_stop())
        totals = ranks.sum(
            [*counts, *(readings if ranks.is_first else [0] * 3), stops, failure is not None]
        )
        *counts, time_spent, self._seconds_for_validation, is_save_due, signals, failures = totals
        if failures:
            self.conclude(validates=False)
            ranks.raise_first(failure)
        if time_spent >= 1 and not self._state.step:
            log.warning("Starting up has used all of train.max_minutes. Taking one step.")
            time_spent = 0.0
        return update, Counts(*counts), time_spent, bool(is_save_due), bool(signals)

    def _apply(self, update: Update, counts: Counts, progress: float) -> None:
        state, recipe = self._state, self._recipe
        state.step, state.cursors = state.step + 1, update.cursors_after
        self._rate = learning_rate(recipe.schedule, recipe.optimizer.lr, state.step, progress)
        seed = [recipe.seed, Purpose.DROPOUT, state.step]
        sums = self.attempt.engine.update(update.batches, counts.divisor, self._rate, seed)
        self.attempt.meter.add(counts, sums)
        state.skipped_steps += sums is None
        state.skipped_in_a_row = state.skipped_in_a_row + 1 if sums is None else 0
        if state.skipped_in_a_row >= recipe.train.max_skipped_steps:
            self.attempt.give_up()

    def _log(self) -> None:
        if line := self.attempt.meter.take_line():
            line |= {"learning_rate": self._rate, "skipped_steps": self._state.skipped_steps}
            if self._rate and not self._state.skipped_in_a_row:
                line["gradient_norm"] = self.attempt.engine.gradient_norm
            self.attempt.record(line)
            self.attempt.progress_line.show(line)


def _is_multiple(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0
