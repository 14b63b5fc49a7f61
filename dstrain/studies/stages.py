"""What a study's stages name, and so how they depend on each other."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.config.recipe import Described, flatten, load_recipe
from dstrain.config.schema import Recipe
from dstrain.config.shipped import find_file
from dstrain.studies.reading import load_study, located
from dstrain.studies.schema import Stage, System

# These change no result, so changing them runs nothing again.
INCIDENTAL = {"checkpoint", "log", "tracking"}
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

# One value for each key of the grids of a stage and its ancestors.
type Point = dict[str, Any]


class Stages(dict[str, Stage]):
    """By name. A folder or a hub name that stands where a stage could is a `model` stage."""

    def __init__(self, name: Described, overrides: Mapping[str, Any]) -> None:
        self.study, self.path, self.overrides = load_study(name, overrides)
        super().__init__(self.study.stages)
        for key, stage in self.study.stages.items():
            with self.blaming(f"stage {key}"):
                self._check(key, stage)
        self.grids = self._inherited_grids()
        used = {other for name in self for other in self.inputs(name)}
        last = {name: System() for name in self.study.stages if name not in used}
        self.systems = self.study.systems or last

    @contextmanager
    def blaming(self, where: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if str(error).startswith(f"{self.path}, "):
                raise
            raise UserError(f"{self.path}, {where}: {error}") from error

    def _check(self, name: str, stage: Stage) -> None:
        for other in (*stage.parents.values(), *stage.distil):
            is_folder = os.path.isdir(located(other, self.path.parent))
            if other not in self and (is_folder or "/" in other):
                self[other] = Stage(model=other)
        for other in (*stage.parents.values(), *stage.distil, *stage.average):
            self.check_model(other)
        corpora = {key: each for key, each in self.items() if each.distil and stage.recipe}
        for data in self.data_of(stage):
            refuse_unknown("data", data, self.study.data | corpora)
        if stage.distil and name in self.study.data:
            raise UserError("it makes a corpus, and data has one of that name. Rename either.")
        if stage.init and len(stage.parents) > 1:
            raise UserError("init starts both stacks. Remove it, or the other two.")
        if idle := [key for key in stage.grid if key.partition(".")[0] in INCIDENTAL]:
            raise UserError(f"{idle[0]} changes no result, so a grid cannot compare it.")
        if fixed := stage.grid.keys() & self.overrides.keys():
            raise UserError(f"its grid varies {min(fixed)}. Leave that off the command.")

    def check_model(self, name: str) -> None:
        refuse_unknown("stage", name, self)
        if self[name].distil:
            raise UserError(f"{name} makes a corpus, not a model. Name it in a stage's data.")

    def _inherited_grids(self) -> dict[str, dict[str, list[Any]]]:
        """Each stage's grid, with those of its ancestors."""
        sorter = TopologicalSorter({name: self.inputs(name) for name in self})
        try:
            order = list(sorter.static_order())
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise UserError(f"{self.path}: the stages {cycle} form a cycle.") from error
        grids: dict[str, dict[str, list[Any]]] = {}
        for name in order:
            inherited = [grids[other].items() for other in self.inputs(name)]
            grids[name] = {}
            for key, values in chain(*inherited, self[name].grid.items()):
                if grids[name].setdefault(key, values) != values:
                    raise UserError(
                        f"{self.path}, stage {name}: it and its parents vary {key} together, so "
                        "their grids need the same values."
                    )
        return grids

    def inputs(self, name: str) -> list[str]:
        """The stages whose results it reads."""
        stage = self[name]
        made = [data for data in self.data_of(stage) if data not in self.study.data]
        return [*stage.parents.values(), *stage.distil, *stage.average, *made]

    def data_of(self, stage: Stage) -> list[str]:
        first = next(iter(self.study.data), "data")
        return stage.data or ([first] if stage.recipe or stage.distil else [])

    def corpora_of(self, stage: Stage) -> list[str]:
        """The entries of `data` that it reads, as they are or distilled."""
        return list(dict.fromkeys(map(self.original, self.data_of(stage))))

    def original(self, data: str) -> str:
        return data if data in self.study.data else self.data_of(self[data])[0]

    def heirs(self, name: str) -> list[str]:
        """The stages that have its weights in their past, and so its vocabulary."""
        children = [x for x in self if name in (*self[x].parents.values(), *self[x].average)]
        return list(dict.fromkeys(chain(children, *map(self.heirs, children))))

    def translates_as_it_is(self, name: str) -> bool:
        compared = (system.stage or key for key, system in self.systems.items())
        return name in chain(compared, *(stage.distil for stage in self.values()))

    def recipe(self, name: str, point: Point, seed: Point) -> tuple[Recipe, str]:
        """With the name of its file."""
        stage = self[name]
        varied = {key: point[key] for key in stage.grid if key != "ds_config"}
        settings = flatten(self.study.settings) | flatten(stage.settings) | varied
        with self.blaming(f"stage {name}"):
            file = find_file(stage.recipe, "recipe", "recipes", ".yaml", self.path.parent)
            return load_recipe(file, settings | self.overrides | seed), file.stem

    def reads_mono(self, name: str) -> bool:
        if not (stage := self[name]).recipe:
            return stage.split != "train"
        first = {key: values[0] for key, values in stage.grid.items()}
        return not self.recipe(name, first, {})[0].objective.resolved().reads_pairs


def label(name: str, point: Point) -> str:
    parts = (str(value) if key == "ds_config" else f"{key}={value}" for key, value in point.items())
    return " ".join([name, *parts])


def refuse_unknown(kind: str, name: str, known: Mapping[str, Any]) -> None:
    if name not in known:
        raise UserError(f"there is no {kind} {name!r}. {nearest_name_hint(name, known)}")
