"""The jobs that make a study's models: by importing, training, distilling and averaging."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.base.languages import Direction
from dstrain.config.recipe import AUTOMATIC, as_yaml
from dstrain.config.schema import Recipe
from dstrain.config.shipped import find_file
from dstrain.data.symbols import BACK_TRANSLATION_TAG, checked_symbols
from dstrain.runs.records import RunRecord
from dstrain.studies.data_jobs import DataJobs, Vocabulary
from dstrain.studies.folder import Job
from dstrain.studies.imports import Import
from dstrain.studies.jobs import Jobs
from dstrain.studies.models import Model, check_average, check_parent, check_teacher
from dstrain.studies.schema import Stage
from dstrain.studies.stages import INCIDENTAL, Point, Stages, label
from dstrain.training.engine.ds_config import load_engine_settings


class Training(NamedTuple):
    """For `plan`. In place of a distilled corpus, `data` has the one that it is made from."""

    recipe: Recipe
    ds_config: Path | None
    data: Sequence[Job]
    parents: dict[str, Model]


class ModelJobs:
    def __init__(self, stages: Stages, data: DataJobs, jobs: Jobs) -> None:
        self._stages, self._data, self._jobs = stages, data, jobs
        self._made: dict[str, Model] = {}
        self.trainings: dict[str, Training] = {}
        self.imports: dict[str, Import] = {}
        # Jobs read these, since the user's files may change while they are in the queue.
        self.copies: dict[Path, str] = {}

    def model(self, name: str, point: Point, seed: Point) -> Model:
        stage = self._stages[name]
        point, seed = self._own_part(name, point), {} if stage.model else seed
        if (asked := repr((name, point, seed))) not in self._made:
            make = self._average if stage.average else self._train
            self._made[asked] = self._import(name) if stage.model else make(name, point, seed)
        return self._made[asked]

    def _own_part(self, name: str, point: Point) -> Point:
        return {key: point[key] for key in self._stages.grids[name]}

    def _import(self, name: str) -> Model:
        stages, stage = self._stages, self._stages[name]
        # A model that is scored, or that teaches, stays the public one unless the study says.
        trims = stage.keep_pieces
        trims = not stages.translates_as_it_is(name) if trims is None else trims
        heirs = stages.heirs(name) if trims else []
        uses = [(key, x) for x in heirs for key in stages.corpora_of(stages[x])]
        has_mono = {key for key, heir in uses if stages.reads_mono(heir)}
        texts = [(self._data.corpus(key), key in has_mono) for key in dict(uses)]
        with stages.blaming(f"stage {name}"):
            source = Import(stage, stages.path.parent, texts)
            words = [source.folder or stage.model]
            job = self._jobs.add("import", source.identity, name, words, source.options)
        self.imports[job.id] = source
        return Model.outside(job, source.config)

    def _train(self, name: str, point: Point, seed: Point) -> Model:
        stages, stage = self._stages, self._stages[name]
        recipe, recipe_name = stages.recipe(name, point, seed)
        # Seeds repeat the compared stage only; all of them share its pretraining.
        parents = {flag: self.model(each, point, {}) for flag, each in stage.parents.items()}
        with stages.blaming(f"stage {name}"):
            if recipe.train.shape_from_parent and not parents:
                raise UserError("its recipe takes its shape from a parent. Give it init.")
            if stages.reads_mono(name) and stages.data_of(stage) != stages.corpora_of(stage)[:1]:
                raise UserError("a language model reads one entry of data. Name only that.")
            for key in stages.corpora_of(stage):
                self._data.corpus(key).check_for(recipe, self._data.options(key))
            directions = self._directions(stage, recipe)
            for flag, parent in parents.items():
                check_parent(parent, flag, recipe, directions)
            vocabulary = self._vocabulary(stage, list(parents.values()))
            corpora = self._corpora(name, vocabulary)
            data = [
                corpora.get(key) or self._distil(key, point, corpora[stages.original(key)])
                for key in stages.data_of(stage)
            ]
            config = self._ds_config(stage, point)
            engine = load_engine_settings(config, None).config if config else None
        after = [*data, *(parent.job for parent in parents.values())]
        # Without defaults, so that a key added by a later release changes no identity.
        decisive = recipe.model_dump(mode="json", exclude=INCIDENTAL, exclude_defaults=True)
        identity = self._identity(
            decisive, [engine, stage.needs, [x.id for x in after], list(parents)]
        )
        frozen = self._copy(identity, f"{recipe_name}.yaml", as_yaml(recipe))
        if config:
            config = self._copy(identity, f"{config.stem}.json", config.read_text("utf-8"))
        flags: dict[str, Any] = {"data": list(map(self._jobs.path, data)), "ds_config": config}
        flags |= {flag: self._jobs.path(parent.job) for flag, parent in parents.items()}
        title = label(name, point | seed)
        job = self._jobs.add("train", identity, title, [frozen], flags, after, stage.needs)
        originals = [corpora[stages.original(key)] for key in stages.data_of(stage)]
        self.trainings.setdefault(identity, Training(recipe, config, originals, parents))
        return Model.trained(job, vocabulary, recipe, directions, corpora, parents.values())

    def _identity(self, recipe: dict[str, Any], others: list[Any]) -> str:
        """A run stored before shipped recipes had automatic choices keeps its identity."""
        switches = [key.removeprefix("train.") for key in AUTOMATIC]
        train = {key: each for key, each in recipe.get("train", {}).items() if key not in switches}
        earlier = {key: each for key, each in (recipe | {"train": train}).items() if each != {}}
        identity = digest([earlier, *others])
        records = map(RunRecord.read, (self._jobs.root / "runs").glob(f"[!.]*-{identity}"))
        if any(each and each.recipe["train"].get(x, True) for each in records for x in switches):
            return identity
        return digest([recipe, *others])

    def _corpora(self, name: str, vocabulary: Vocabulary) -> dict[str, Job]:
        stages, stage = self._stages, self._stages[name]
        readers = [name, *(key for key in stages.data_of(stage) if key not in stages.study.data)]
        mono = {
            x for key in filter(stages.reads_mono, readers) for x in stages.corpora_of(stages[key])
        }
        return {x: self._data.prepared(x, vocabulary, x in mono) for x in stages.corpora_of(stage)}

    def _directions(self, stage: Stage, recipe: Recipe) -> list[Direction]:
        stages, found = self._stages, []
        for key in stages.data_of(stage):
            root = stages.original(key)
            source, target = self._data.corpus(root).languages
            found.append(Direction(source, target))
            tag = self._data.options(root).tag
            if key != root:
                usual = {"train": tag, f"mono.{target}": BACK_TRANSLATION_TAG}.get(
                    stages[key].split
                )
                tag = usual if stages[key].tag is None else stages[key].tag
            if recipe.data.both_directions and not tag:
                found.append(Direction(target, source))
        return list(dict.fromkeys(found))

    def _vocabulary(self, stage: Stage, parents: Sequence[Model]) -> Vocabulary:
        corpora = self._stages.corpora_of(stage)
        if not parents:
            return self._data.vocabulary(corpora, stage.vocab_size)
        if stage.vocab_size:
            raise UserError("it has its parent's vocabulary. Remove vocab_size.")
        if len({parent.vocabulary.key for parent in parents}) > 1:
            raise UserError("its parents have different vocabularies. Give them the same data.")
        for key in corpora:
            self._data.check_reuse(key, parents[0].vocabulary, parents[0].job.name)
        return parents[0].vocabulary

    def _ds_config(self, stage: Stage, point: Point) -> Path | None:
        name = point["ds_config"] if "ds_config" in stage.grid else stage.ds_config
        where = "ds_configs", ".json", self._stages.path.parent
        return find_file(str(name), "DeepSpeed config", *where) if name else None

    def _copy(self, identity: str, file_name: str, text: str) -> Path:
        path = self._jobs.root / "recipes" / identity / file_name
        self.copies[path] = text
        return path

    def _distil(self, name: str, point: Point, data: Job) -> Job:
        stage, point = self._stages[name], self._own_part(name, point)
        teachers = [self.model(each, point, {}) for each in stage.distil]
        (key,) = self._stages.data_of(stage)
        corpus = self._data.corpus(key)
        options = stage.search.model_dump(exclude_none=True)
        with self._stages.blaming(f"stage {name}"):
            checked_symbols(stage.tag or None)
            direction = corpus.direction_to_distil(stage.split)
            for teacher in teachers:
                check_teacher(teacher, direction, options)
        options |= {"split": stage.split, "tag": stage.tag}
        options |= {"src": direction.source, "tgt": direction.target}
        after = [data, *(teacher.job for teacher in teachers)]
        identity = digest([[job.id for job in after], options])
        flags, words = {"data": self._jobs.path(data)} | options, map(self._jobs.path, after[1:])
        title = label(name, point)
        return self._jobs.add("distil", identity, title, words, flags, after, stage.needs)

    def _average(self, name: str, point: Point, seed: Point) -> Model:
        stage = self._stages[name]
        parts = [self.model(each, point, seed) for each in stage.average]
        flags = stage.model_dump(include={"best", "last"}, exclude_none=True)
        with self._stages.blaming(f"stage {name}"):
            check_average(parts, flags)
        after = [part.job for part in parts]
        identity, words = digest([[job.id for job in after], flags]), map(self._jobs.path, after)
        job = self._jobs.add("average", identity, label(name, point | seed), words, flags, after)
        return parts[0]._replace(job=job)
