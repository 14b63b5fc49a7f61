"""What a user asks to train, checked without training it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from dstrain.config.schema import Recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import DataRecord, RunDefinition, RunRecord
from dstrain.training.duration import with_duration
from dstrain.training.engine.ds_config import load_engine_settings
from dstrain.training.freezing import freeze
from dstrain.training.parent_vocabularies import check_vocabularies
from dstrain.training.parents import Parents
from dstrain.training.record import continue_run, has_begun
from dstrain.training.regularisation import regularised
from dstrain.training.task import Task


@dataclass(frozen=True)
class Request:
    recipe_name: str
    recipe: Recipe
    data: Sequence[str | Path]
    out: str | Path
    ds_config: str | Path | None
    # Where each stack's starting weights come from.
    parents: Mapping[str, str | Path]
    started_at: float
    profiles: bool = False

    def plan(self, rate: float = 0.0) -> tuple[Task, Parents]:
        """`rate` is that of `rate_for_choice`."""
        run = RunFolder(self.out)
        corpora = [PreparedCorpus(location) for location in self.data]
        parents = Parents.find(self.parents, self.recipe, run)
        recipe, record = parents.adapt(self.recipe), parents.record
        check_vocabularies(parents, recipe, corpora)
        plan = partial(Task.plan, language_tokens=record.language_tokens, origins=record.origins)
        earlier = RunRecord.read(run.path) if has_begun(run) else None
        settled = earlier.settings if earlier else None
        task = with_duration(plan(recipe, *corpora), settled)
        chosen = regularised(task, settled, rate)
        if chosen is not task.recipe:
            task = plan(chosen, *corpora)
        parents.match(task)
        if recipe.train.freeze:
            freeze(task.empty_objective(torch.device("meta")).model, recipe.train.freeze)
        return task, parents

    def define(self, task: Task, parents: Parents) -> RunDefinition:
        return RunDefinition(
            recipe_name=self.recipe_name,
            recipe=task.recipe.model_dump(mode="json"),
            data=DataRecord(**task.describe_data()),
            parents=parents.record,
        )

    def check(self) -> bool:
        """Refuse what a job on any hardware would refuse. Returns whether the run has finished."""
        run = RunFolder(self.out)
        load_engine_settings(self.ds_config, None)
        run.refuse_foreign()
        return continue_run(run, self.define(*self.plan()))[1]
