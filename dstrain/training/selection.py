"""Model selection: validating the current weights, or an average, and keeping the best."""

from dstrain.model.stored import StoredModel, read_provenance
from dstrain.runs.records import Provenance
from dstrain.training.attempt import Attempt
from dstrain.training.checkpoints.snapshots import Snapshots, average_into
from dstrain.training.checkpoints.state import Scores, is_better
from dstrain.training.validation import Validator


class Selection:
    def __init__(self, attempt: Attempt, validator: Validator) -> None:
        self._attempt, self.validator = attempt, validator
        self._task, self._ranks, self._state = attempt.task, attempt.ranks, attempt.state
        self.snapshots = Snapshots(attempt.run, self._task.recipe)

    def validate(self, seconds: float) -> None:
        attempt, state = self._attempt, self._state
        with attempt.clock.timing("validation"):
            objective = self._task.empty_objective(self._ranks.device)
            attempt.engine.copy_weights_to(objective.model)
            scores = self.validator(objective, seconds)
            if state.skipped_in_a_row and "dev_loss" not in scores:
                attempt.give_up()
            state.note_validation(scores, self._task.recipe.valid.metric)
            attempt.record(scores)
            is_best = state.validations_since_best == 0
            attempt.progress_line.show_validation(f"step {state.step}", scores, is_best)
            with self._ranks.together():
                if self._ranks.is_first:
                    model, provenance = self._task.stored(objective), self._provenance(scores)
                    self.snapshots.add(model, provenance)
                    self._keep_if_best(model, provenance)

    def try_average(self, choice: str, seconds: float) -> None:
        if len(chosen := self._ranks.first(self.snapshots.chosen(choice))) < 2:
            return
        objective = self._task.empty_objective(self._ranks.device)
        with self._ranks.together():
            average_into(objective.model, chosen.values())
        scores, name = self.validator(objective, seconds), f"the average of {len(chosen)} models"
        self._attempt.progress_line.show_validation(name, scores, False)
        with self._ranks.together():
            if self._ranks.is_first:
                provenance = self._provenance(scores)
                provenance.averaged_steps = sorted(chosen)
                self._keep_if_best(self._task.stored(objective), provenance)

    def _provenance(self, scores: Scores) -> Provenance:
        step, usage = self._state.step, self._attempt.usage
        return Provenance(step=step, scores=scores, run=usage.run_id, usage=usage.lineage())

    def _keep_if_best(self, model: StoredModel, provenance: Provenance) -> None:
        folder, metric = self._attempt.run.model, self._task.recipe.valid.metric
        # A killed run may have stored a better model than its last checkpoint knows of.
        stored = read_provenance(folder)
        if not stored or is_better(provenance.scores, stored.scores, metric):
            model.save(folder, provenance)
