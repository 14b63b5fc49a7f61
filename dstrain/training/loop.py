"""The training loop: it owns time, saving and logging."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from dstrain.distributed import Ranks
from dstrain.errors import RunError, UserError
from dstrain.messages import log
from dstrain.model.stored import StoredModel, read_provenance
from dstrain.objectives.batch import Counts
from dstrain.runs import RunFolder
from dstrain.seeds import Purpose
from dstrain.tracking.meter import Meter
from dstrain.tracking.progress import ProgressLine
from dstrain.tracking.usage import Usage
from dstrain.training.checkpoints import CheckpointWriter
from dstrain.training.clock import Clock
from dstrain.training.engine import Engine
from dstrain.training.feed import Feed, Update
from dstrain.training.schedule import learning_rate, nearest_limit
from dstrain.training.snapshots import Snapshots, average_into
from dstrain.training.state import LoopState, Scores, is_better
from dstrain.training.task import Task
from dstrain.training.validation import Validator

# Given whether this start has taken a step, and the seconds that it could need to stop.
ShouldStop = Callable[[bool, float], bool]
INTERRUPTED = "interrupted"
# After a failure, a checkpoint that is being written gets this long.
_LAST_WRITE_SECONDS = 20
# fp16 overflows this many times in a row whenever it has tried too high a loss scale.
_LOSS_SCALE_SKIPS = 2


@dataclass
class Trainer:
    task: Task
    run: RunFolder
    ranks: Ranks
    engine: Engine
    feed: Feed
    validator: Validator
    state: LoopState
    usage: Usage
    meter: Meter
    should_stop: ShouldStop

    def __post_init__(self) -> None:
        self.recipe = self.task.recipe
        self.clock = Clock(self.recipe, self.usage, self.state.totals)
        self._writer = CheckpointWriter(self.run.checkpoints, self.engine, self.ranks)
        self._first_step = self.state.step
        self.snapshots = Snapshots(self.run, self.recipe)
        self._progress_line = ProgressLine()
        self._seconds_for_validation = math.inf
        self._rate = 0.0

    def validate_start(self) -> None:
        """So that a model that training only harms stays the best."""
        self._seconds_for_validation = self.ranks.first(self.clock.seconds_for_validation() / 3)
        self._validate()

    def train(self, profiles: bool) -> str:
        """Train to the end or to a signal, save, and return the reason for stopping."""
        watching: AbstractContextManager[Callable[[], None]] = nullcontext(lambda: None)
        if profiles:
            from dstrain.training.profile import profiling

            watching = profiling(self.run.profile, self.ranks)
        with self._progress_line, ExitStack() as cleanup:
            cleanup.callback(self._writer.wait, _LAST_WRITE_SECONDS)
            with watching as note_step:
                with self.ranks.progress.unhurried():
                    reason = self.take_step()
                while reason is None:
                    note_step()
                    reason = self.take_step()
            self.conclude(validates=reason != INTERRUPTED)
        return reason

    def conclude(self, validates: bool = True) -> None:
        if validates:
            self._log()
            if self.state.validated_step != self.state.step:
                self._validate()
            if self.recipe.average.final:
                self._try_average(self.recipe.average.final)
        self._save()
        with self.clock.timing("flush"):
            self._writer.finish()

    def take_step(self) -> str | None:
        state, recipe = self.state, self.recipe
        if 0 < recipe.valid.patience <= state.validations_since_best:
            return "patience"
        start = time.monotonic()
        update, counts, time_spent, is_save_due, is_interrupted = self._agree_on_next_update()
        if time_spent >= 1 and not state.step:
            log.warning("Starting up has used all of train.max_minutes. Taking one step.")
            time_spent = 0.0
        progress, limit = nearest_limit(recipe.train, state.step, self.meter.epochs, time_spent)
        if progress >= 1:
            return limit
        if is_interrupted:
            return INTERRUPTED

        with self.clock.timing("step"):
            self._apply(update, counts, progress)
        self.meter.seconds += time.monotonic() - start
        self._progress_line.update(state.step, progress)
        self.usage.save_now_and_then()
        if state.step % recipe.log.every_steps == 0:
            self._log()
        if _is_multiple(state.step, recipe.valid.every_steps):
            self._validate()
        if is_save_due or _is_multiple(state.step, recipe.checkpoint.every_steps):
            self._save()
        return None

    def _agree_on_next_update(self) -> tuple[Update, Counts, float, bool, bool]:
        """One exchange: the update's counts, rank 0's clock, and any rank's signal or bad shard."""
        start = time.monotonic()
        update, failure = Update([], {}), None
        try:
            self._writer.check()
            update = next(self.feed)
        except (UserError, OSError) as error:
            failure = error
        self.meter.data_wait += time.monotonic() - start
        counts = np.sum([Counts(), *(batch.counts for batch in update.batches)], axis=0).tolist()
        readings = [0.0, 0.0, 0.0]
        if self.ranks.is_first:
            dev_size = self.validator.tokens / self.recipe.train.tokens_per_update
            readings = [
                self.clock.spent(dev_size),
                self.clock.seconds_for_validation(),
                self.clock.is_save_due(),
            ]
        stops = self.should_stop(self.state.step > self._first_step, self.clock.seconds_to_stop())
        totals = self.ranks.sum([*counts, *readings, stops, failure is not None])
        *counts, time_spent, self._seconds_for_validation, is_save_due, signals, failures = totals
        if failures:
            self.conclude(validates=False)
            self.ranks.raise_first(failure)
        return update, Counts(*counts), time_spent, bool(is_save_due), bool(signals)

    def _apply(self, update: Update, counts: Counts, progress: float) -> None:
        state, recipe = self.state, self.recipe
        state.step += 1
        state.cursors = update.cursors_after
        self._rate = learning_rate(recipe.schedule, recipe.optimizer.lr, state.step, progress)
        seed = [recipe.seed, Purpose.DROPOUT, state.step]
        sums = self.engine.update(update.batches, counts.divisor, self._rate, seed)
        self.meter.add(counts, sums)
        state.skipped_steps += sums is None
        state.skipped_in_a_row = state.skipped_in_a_row + 1 if sums is None else 0
        if state.skipped_in_a_row >= recipe.train.max_skipped_steps:
            self._give_up()

    def _give_up(self) -> None:
        message = (
            f"The loss or its gradient was not finite in the last {self.state.skipped_in_a_row} "
            f"steps, up to step {self.state.step}. Any checkpoint and best model are kept. Train "
            "into a new folder with a lower optimizer.lr, or resume with an fp32 or bf16 config."
        )
        self.ranks.raise_first(RunError(message))

    def _log(self) -> None:
        line = self.meter.take_line()
        if line is not None:
            line |= {"learning_rate": self._rate, "skipped_steps": self.state.skipped_steps}
            if self._rate and not self.state.skipped_in_a_row:
                line["gradient_norm"] = self.engine.gradient_norm
            self._record(line)
            self._progress_line.show(line)

    def _validate(self) -> None:
        state = self.state
        with self.clock.timing("validation"):
            objective = self.task.empty_objective(self.ranks.device)
            self.engine.copy_weights_to(objective.model)
            scores = self.validator(objective, self._seconds_for_validation)
            if state.skipped_in_a_row and "dev_loss" not in scores:
                self._give_up()
            state.note_validation(scores, self.recipe.valid.metric)
            self._record(scores)
            is_best = state.validations_since_best == 0
            self._progress_line.show_validation(f"step {state.step}", scores, is_best)
            with self.ranks.together():
                if self.ranks.is_first:
                    model, provenance = self.task.stored(objective), self._provenance(scores)
                    self.snapshots.add(model, provenance)
                    self._keep_if_best(model, provenance)

    def _try_average(self, choice: str) -> None:
        objective = self.task.empty_objective(self.ranks.device)
        if len(chosen := self.ranks.first(self.snapshots.chosen(choice))) < 2:
            return
        with self.ranks.together():
            average_into(objective.model, chosen.values())
        scores = self.validator(objective, self._seconds_for_validation)
        self._progress_line.show_validation(f"the average of {len(chosen)} models", scores, False)
        with self.ranks.together():
            if self.ranks.is_first:
                provenance = self._provenance(scores) | {"averaged_steps": sorted(chosen)}
                self._keep_if_best(self.task.stored(objective), provenance)

    def _provenance(self, scores: Scores) -> dict[str, Any]:
        return {"step": self.state.step, "scores": scores, **self.usage.lineage()}

    def _keep_if_best(self, model: StoredModel, provenance: dict[str, Any]) -> None:
        # A killed run may have stored a better model than its last checkpoint knows of.
        stored = read_provenance(self.run.model) or {}
        if is_better(provenance["scores"], stored.get("scores"), self.recipe.valid.metric):
            model.save(self.run.model, provenance)

    def _save(self) -> None:
        # Weights that give no finite gradient must not push out a good checkpoint.
        routine_skips = _LOSS_SCALE_SKIPS if self.engine.loss_scaler_state else 0
        if not self.state.step or self.state.skipped_in_a_row > routine_skips:
            return
        with self.clock.timing("save"):
            self.meter.fold()
            cursors: dict[str, dict[int, Any]] = {split: {} for split in self.state.cursors}
            for share in self.ranks.gather(self.state.cursors):
                for split, lanes in share.items():
                    cursors[split] |= lanes
            state = self.state.model_copy(
                update={"cursors": cursors, "loss_scaler": self.engine.loss_scaler_state}
            )
            keep = self.recipe.checkpoint.keep + state.skipped_in_a_row
            self._writer.begin(state.step, state.model_dump(mode="json"), keep)

    def _record(self, values: dict[str, Any]) -> None:
        line = {"step": self.state.step, **values, **self.usage.report(), "time": time.time()}
        with self.ranks.together():
            if self.ranks.is_first:
                self.run.append_metrics(line)


def _is_multiple(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0
