"""From a study file to its jobs. All that can be wrong with it is refused here."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.base.languages import Direction
from dstrain.config.model import ModelSettings
from dstrain.config.recipe import Described, with_keys
from dstrain.config.schema import Recipe
from dstrain.decoding.translator import SEARCHES
from dstrain.evaluation.scores import Scorer
from dstrain.model.stored import StoredModel
from dstrain.model.transfer import inherited_shape
from dstrain.studies.corpus import Corpus
from dstrain.studies.data_jobs import DataJobs
from dstrain.studies.folder import Compared, Job, Record, StudyFolder
from dstrain.studies.jobs import Jobs
from dstrain.studies.model_jobs import ModelJobs
from dstrain.studies.models import Model
from dstrain.studies.schema import Evaluation, Needs, System
from dstrain.studies.stages import Stages, label, refuse_unknown

MAX_JOBS = 5000


class Graph:
    def __init__(
        self,
        name: Described,
        corpus: Corpus,
        folder: StudyFolder,
        overrides: Mapping[str, Any],
        evaluation: Mapping[str, Any],
    ) -> None:
        self._stages, self._jobs = Stages(name, overrides), Jobs(folder)
        self._data = DataJobs(self._stages, corpus, self._jobs)
        self._models = models = ModelJobs(self._stages, self._data, self._jobs)
        self.trainings, self.imports, self.copies = models.trainings, models.imports, models.copies
        self._evaluation = Evaluation.model_validate(evaluation).model_dump(exclude_none=True)
        systems, path = list(self._compared()), self._stages.path
        trackings = {each.recipe.tracking for each in self.trainings.values()}
        experiments = {tracking.experiment for tracking in trackings if tracking.mlflow}
        if len(experiments) > 1:
            raise UserError(f"{path}: the stages must share one tracking.experiment.")
        self.record = Record(
            name=path.stem,
            experiment=min(experiments, default=None),
            target_bleu=self._stages.study.target_bleu,
            jobs=self._jobs,
            systems=systems,
        )

    def shaped_recipe(self, key: str) -> Recipe:
        """A training job's recipe, with the shape that its parents will give it. After imports."""
        recipe, *_, parents = self.trainings[key]
        if not recipe.train.shape_from_parent:
            return recipe
        shapes: dict[str, ModelSettings] = {}
        for flag, parent in parents.items():
            job = parent.job
            while job.kind == "average":
                job = self._jobs[job.after[0]]
            if job.kind == "import":
                shape = StoredModel.load(self._jobs.path(job)).config.model
            else:
                shape = self.shaped_recipe(job.id).model
            shapes |= {x: shape for x in ("encoder", "decoder") if flag in ("init", f"init_{x}")}
        model = inherited_shape(shapes, bool(recipe.objective.resolved().search))
        keys = {"model": model | recipe.model_dump()["model"], "train.shape_from_parent": False}
        if model["length_head"] and recipe.objective.name == "translation":
            keys["objective.name"] = "mask-predict"
        return with_keys(recipe, keys)

    def _compared(self) -> Iterator[Compared]:
        stages, study, path = self._stages, self._stages.study, self._stages.path
        chosen = dict.fromkeys([] if "seed" in stages.overrides else study.seeds or [])
        seeds = [{"seed": seed} for seed in chosen] or [{}]
        for name, system in stages.systems.items():
            with stages.blaming(f"system {name}"):
                stages.check_model(stage := system.stage or name)
                for data in system.data:
                    refuse_unknown("data", data, study.data)
            grid = stages.grids[stage]
            if "seed" in grid and study.seeds:
                raise UserError(f"{path}: give seeds, or a grid over seed, but not both.")
            if len(self._jobs) + 2 * len(seeds) * math.prod(map(len, grid.values())) > MAX_JOBS:
                raise UserError(f"{path} makes over {MAX_JOBS:,} jobs. Use smaller grids.")
            for values in product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                models = [self._models.model(stage, point, seed) for seed in seeds]
                with stages.blaming(f"system {name}"):
                    jobs = [(x.job.id, job.id) for x in models for job in self._scoring(x, system)]
                yield Compared(
                    name=label(name, point),
                    paper_bleu=system.paper_bleu,
                    jobs=list(dict.fromkeys(jobs)),
                )

    def _scoring(self, model: Model, system: System) -> Iterator[Job]:
        """An evaluation for each of the system's corpora, in each direction that the model has."""
        study = self._stages.study
        # What the study sets for all systems may be meant for another search.
        others = set(SEARCHES[model.search_kind()].foreign_options)
        options = study.evaluate.model_dump(exclude_none=True, exclude=others)
        options |= system.evaluate.model_dump(exclude_none=True) | self._evaluation
        model.check_search(options)
        tests: dict[tuple[str, Direction], Job] = {}
        for name in system.data or list(model.corpora) or list(study.data)[:1]:
            corpus = self._data.corpus(name)
            ways = [Direction(*corpus.languages), Direction(*corpus.languages[::-1])]
            if not (
                known := list(filter(model.translates, ways if model.directions else ways[:1]))
            ):
                raise UserError(
                    f"{model.job.name} does not translate {ways[0]}, as data {name} is."
                )
            # Only its text is read, so any vocabulary will do.
            data = model.corpora.get(name) or self._data.own(name)
            for direction in known:
                tests.setdefault((corpus.held_out_fingerprint, direction), data)
        for (_, direction), data in tests.items():
            yield self._evaluate(model, data, direction, options, len(tests) > 1)

    def _evaluate(
        self, model: Model, data: Job, way: Direction, options: dict[str, Any], is_one_of_many: bool
    ) -> Job:
        scoring = {key: options[key] for key in options if key in Scorer.__dataclass_fields__}
        Scorer(way.target, **scoring)
        job, name = model.job, f"{model.job.name}: evaluate" + f" {way}" * is_one_of_many
        if model.has_only(data):
            identity, after = digest([job.id, options]), [job]
        else:
            options = options | {"src": way.source, "tgt": way.target}
            identity, after = digest([job.id, options, data.id]), [job, data]
        flags = {"data": self._jobs.path(data), "name": identity} | options
        needs = Needs("cpu" if model.is_for_cpu else "gpu")
        folder, words = f"{job.folder}/evaluations/{identity}", [self._jobs.path(job)]
        return self._jobs.add("evaluate", identity, name, words, flags, after, needs, folder)
