"""From a study file to its jobs. All that can be wrong with it is refused here."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.base.files import digest
from dstrain.config.arguments import command_line
from dstrain.config.recipe import Described, as_yaml, flatten, load_recipe
from dstrain.config.schema import Recipe
from dstrain.config.shipped import find_file
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.translator import SEARCHES
from dstrain.evaluation.scores import Scorer
from dstrain.model.transfer import check_settings
from dstrain.studies.corpus import Corpus
from dstrain.studies.folder import Compared, Job, Record, StudyFolder
from dstrain.studies.schema import Evaluation, Needs, Stage, System, load_study
from dstrain.training.engine.ds_config import load_engine_settings

MAX_JOBS = 5000
# These change no result, so changing them runs nothing again.
_INCIDENTAL = {"checkpoint", "log", "tracking"}

# One value for each key of the grids of a stage and its ancestors.
type Point = dict[str, Any]


class Training(NamedTuple):
    recipe: Recipe
    ds_config: Path | None
    data: Job


class Graph:
    def __init__(
        self,
        name: Described,
        corpus: Corpus,
        folder: StudyFolder,
        overrides: Mapping[str, Any],
        evaluation: Mapping[str, Any],
    ) -> None:
        self._study, self._path = load_study(name)
        self._corpus, self._folder, self._overrides = corpus, folder, flatten(overrides)
        self._evaluation = Evaluation.model_validate(evaluation).model_dump(exclude_none=True)
        self._jobs: dict[str, Job] = {}
        self.trainings: dict[str, Training] = {}
        # Jobs read these, since the user's files may change while they are in the queue.
        self.copies: dict[Path, str] = {}
        self._made: dict[str, Job] = {}
        self._grids = self._check_stages()
        systems = list(self._compared())
        trackings = {each.recipe.tracking for each in self.trainings.values()}
        experiments = {tracking.experiment for tracking in trackings if tracking.mlflow}
        if len(experiments) > 1:
            raise UserError(f"{self._path}: the stages must share one tracking.experiment.")
        self.record = Record(
            name=self._path.stem,
            experiment=min(experiments, default=None),
            target_bleu=self._study.target_bleu,
            jobs=self._jobs,
            systems=systems,
        )

    @contextmanager
    def _blaming(self, where: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self._path}, {where}: {error}") from error

    def _check_stages(self) -> dict[str, dict[str, list[Any]]]:
        """Returns each stage's grid, with those of its ancestors."""
        stages = self._study.stages
        for name, stage in stages.items():
            with self._blaming(f"stage {name}"):
                for parent in stage.parents.values():
                    _refuse_unknown("stage", parent, stages)
                _refuse_unknown("data", self._data_name(stage), self._study.data)
                if stage.init and len(stage.parents) > 1:
                    raise UserError("init starts both stacks. Remove it, or the other two.")
                if idle := [key for key in stage.grid if key.partition(".")[0] in _INCIDENTAL]:
                    raise UserError(f"{idle[0]} changes no result, so a grid cannot compare it.")
                if fixed := stage.grid.keys() & self._overrides.keys():
                    raise UserError(f"its grid varies {min(fixed)}. Leave that off the command.")
        sorter = TopologicalSorter({name: stage.parents.values() for name, stage in stages.items()})
        try:
            order = list(sorter.static_order())
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise UserError(f"{self._path}: the stages {cycle} form a cycle.") from error
        grids: dict[str, dict[str, list[Any]]] = {}
        for name in order:
            inherited = [grids[parent].items() for parent in stages[name].parents.values()]
            grids[name] = {}
            for key, values in chain(*inherited, stages[name].grid.items()):
                if grids[name].setdefault(key, values) != values:
                    raise UserError(
                        f"{self._path}, stage {name}: it and its parents vary {key} together, so "
                        "their grids need the same values."
                    )
        return grids

    def _data_name(self, stage: Stage) -> str:
        return stage.data or next(iter(self._study.data), "data")

    def _compared(self) -> Iterator[Compared]:
        study = self._study
        parents = {name for stage in study.stages.values() for name in stage.parents.values()}
        systems = study.systems or {name: System() for name in study.stages if name not in parents}
        chosen = dict.fromkeys([] if "seed" in self._overrides else study.seeds or [])
        seeds = [{"seed": seed} for seed in chosen] or [{}]
        for name, system in systems.items():
            with self._blaming(f"system {name}"):
                _refuse_unknown("stage", stage := system.stage or name, study.stages)
            grid = self._grids[stage]
            if "seed" in grid and study.seeds:
                raise UserError(f"{self._path}: give seeds, or a grid over seed, but not both.")
            if len(self._jobs) + 2 * len(seeds) * math.prod(map(len, grid.values())) > MAX_JOBS:
                raise UserError(f"{self._path} makes over {MAX_JOBS:,} jobs. Use smaller grids.")
            for values in product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                runs = [self._train(stage, point, seed) for seed in seeds]
                with self._blaming(f"system {name}"):
                    jobs = [(run.id, self._evaluate(run, system).id) for run in runs]
                yield Compared(name=_label(name, point), paper_bleu=system.paper_bleu, jobs=jobs)

    def _recipe(self, name: str, point: Point, seed: Point) -> tuple[Recipe, Path]:
        stage = self._study.stages[name]
        varied = {key: point[key] for key in stage.grid if key != "ds_config"}
        settings = flatten(self._study.settings) | flatten(stage.settings) | varied
        with self._blaming(f"stage {name}"):
            file = find_file(stage.recipe, "recipe", "recipes", ".yaml", self._path.parent)
            return load_recipe(file, settings | self._overrides | seed), file

    def _train(self, name: str, point: Point, seed: Point) -> Job:
        stage = self._study.stages[name]
        point = {key: point[key] for key in self._grids[name]}
        if (asked := repr((name, point, seed))) in self._made:
            return self._made[asked]
        recipe, file = self._recipe(name, point, seed)
        data = self._prepare(self._data_name(stage))
        # Seeds repeat the compared stage only; all of them share its pretraining.
        parents = {flag: self._train(each, point, {}) for flag, each in stage.parents.items()}
        config: Any = point["ds_config"] if "ds_config" in stage.grid else stage.ds_config
        with self._blaming(f"stage {name}"):
            self._corpus.check_for(recipe, self._study.data[self._data_name(stage)])
            for flag, parent in parents.items():
                self._check_parent(parent, flag, recipe, data)
            if config:
                where = "ds_configs", ".json", self._path.parent
                config = find_file(str(config), "DeepSpeed config", *where)
            engine = load_engine_settings(config, None).config if config else None
        after = [data.id, *(parent.id for parent in parents.values())]
        identity = digest([_decisive(recipe), engine, stage.needs, after, list(parents)])
        label, copies = _label(name, point | seed), self._folder.path / "recipes" / identity
        folder, frozen = self._place("runs", label, identity), copies / f"{file.stem}.yaml"
        self.copies[frozen] = as_yaml(recipe)
        if config:
            text, config = config.read_text("utf-8"), copies / f"{config.stem}.json"
            self.copies[config] = text
        flags = {"data": self._path_of(data), "out": self._folder.path / folder}
        flags |= {flag: self._path_of(parent) for flag, parent in parents.items()}
        arguments = command_line("train", [frozen], flags | {"ds_config": config})
        self.trainings.setdefault(identity, Training(recipe, config, data))
        self._made[asked] = self._add(identity, label, folder, after, stage.needs, arguments)
        return self._made[asked]

    def _check_parent(self, parent: Job, flag: str, recipe: Recipe, data: Job) -> None:
        theirs, _, their_data = self.trainings[parent.id]
        check_settings(theirs.model, recipe.model, parent.name)
        if _vocabulary_flags(their_data) != _vocabulary_flags(data):
            raise UserError(
                f"{parent.name} has the vocabulary of data {their_data.name}, not {data.name}. "
                "Give both stages the same data."
            )
        source, target = self._corpus.languages
        wanted = {"init_encoder": [source], "init_decoder": [target]}.get(flag, [source, target])
        seen = theirs.data.languages or wanted
        if recipe.model.decoder_layers and (unseen := set(wanted) - set(seen)):
            raise UserError(f"its {flag}, {parent.name}, is not pretrained on {min(unseen)}.")

    def _prepare(self, name: str) -> Job:
        if name not in self._made:
            recipes = (
                self._recipe(user, {key: values[0] for key, values in stage.grid.items()}, {})[0]
                for user, stage in self._study.stages.items()
                if self._data_name(stage) == name
            )
            has_mono = not all(recipe.objective.resolved().reads_pairs for recipe in recipes)
            with self._blaming(f"data {name}"):
                flags, identity = self._corpus.preparation(self._study.data[name], has_mono)
            folder = self._place("data", name, identity)
            arguments = command_line("prepare", [], flags | {"out": self._folder.path / folder})
            self._made[name] = self._add(identity, name, folder, [], Needs("cpu"), arguments)
        return self._made[name]

    def _evaluate(self, run: Job, system: System) -> Job:
        training = self.trainings[run.id]
        if not (kind := training.recipe.objective.resolved().search):
            raise UserError("its stage is a language model, which cannot translate.")
        # What the study sets for all systems may be meant for another search.
        others = set(SEARCHES[kind].foreign_options)
        options = self._study.evaluate.model_dump(exclude_none=True, exclude=others)
        options |= system.evaluate.model_dump(exclude_none=True) | self._evaluation
        search = {key: options[key] for key in options if key in SearchOptions.__dataclass_fields__}
        SEARCHES[kind].options(**search)
        scoring = {key: options[key] for key in options if key in Scorer.__dataclass_fields__}
        Scorer(self._corpus.languages[1], **scoring)
        identity = digest([run.id, options])
        flags = {"data": self._path_of(training.data), "name": identity} | options
        folder, name = f"{run.folder}/evaluations/{identity}", f"{run.name}: evaluate"
        needs = Needs("cpu" if run.needs.unit == "cpu" else "gpu")
        arguments = command_line("evaluate", [self._path_of(run)], flags)
        return self._add(identity, name, folder, [run.id], needs, arguments)

    def _add(
        self, key: str, name: str, folder: str, after: list[str], needs: Needs, words: list[Any]
    ) -> Job:
        """Stages with the same identity are one job."""
        job = Job(
            id=key,
            name=name,
            kind=words[0],
            folder=folder,
            after=list(dict.fromkeys(after)),
            needs=needs,
            arguments=words,
        )
        return self._jobs.setdefault(key, job)

    def _path_of(self, job: Job) -> Path:
        return self._folder.path / job.folder

    def _place(self, parent: str, label: str, identity: str) -> str:
        """A stage that has only been renamed keeps its folder."""
        earlier = next((self._folder.path / parent).glob(f"*-{identity}"), None)
        readable = re.sub(r"[^\w.=]+", "-", label).strip("-.")[:60]
        return f"{parent}/{earlier.name if earlier else f'{readable}-{identity}'}"


def _decisive(recipe: Recipe) -> dict[str, Any]:
    # Without defaults, so that a key added by a later release changes no identity.
    return recipe.model_dump(mode="json", exclude=_INCIDENTAL, exclude_defaults=True)


def _vocabulary_flags(data: Job) -> list[str]:
    return [word for word in data.arguments if not word.startswith(("--out=", "--max-"))]


def _label(name: str, point: Point) -> str:
    parts = (str(value) if key == "ds_config" else f"{key}={value}" for key, value in point.items())
    return " ".join([name, *parts])


def _refuse_unknown(kind: str, name: str, known: Mapping[str, Any]) -> None:
    if name not in known:
        raise UserError(f"there is no {kind} {name!r}. {nearest_name_hint(name, known)}")
