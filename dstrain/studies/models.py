"""What is known of a study's model before it exists, and what that rules out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dstrain.base.directions import Directions
from dstrain.base.errors import UserError
from dstrain.base.languages import Direction
from dstrain.config.model import ModelSettings
from dstrain.config.schema import Recipe
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.translator import SEARCHES
from dstrain.model.stored import ModelConfig
from dstrain.model.transfer import check_settings
from dstrain.studies.data_jobs import Vocabulary
from dstrain.studies.folder import Job


class Model(NamedTuple):
    """`shape` and `directions` are None where they depend on a model from outside."""

    job: Job
    vocabulary: Vocabulary
    search: str | None
    shape: ModelSettings | None
    directions: Directions | None
    recipe: Recipe | None
    # What it trains on, by the names in the study's `data`.
    corpora: Mapping[str, Job]
    is_for_cpu: bool = False

    @staticmethod
    def outside(job: Job, config: ModelConfig | None) -> "Model":
        vocabulary = Vocabulary(job.id, job)
        if not config:
            return Model(job, vocabulary, "beam", None, None, None, {})
        directions = Directions(config.languages, config.directions)
        return Model(job, vocabulary, config.search, config.model, directions, None, {})

    @staticmethod
    def trained(
        job: Job,
        vocabulary: Vocabulary,
        recipe: Recipe,
        directions: Sequence[Direction],
        corpora: Mapping[str, Job],
        parents: Iterable["Model"],
    ) -> "Model":
        search = recipe.objective.resolved().search
        if recipe.train.shape_from_parent and recipe.objective.name == "translation":
            search = next((each.search for each in parents if each.search), search)
        languages = recipe.data.languages or [x for direction in directions for x in direction]
        known = Directions(list(dict.fromkeys(languages)), list(directions) if search else [])
        shape = None if recipe.train.shape_from_parent else recipe.model
        return Model(
            job, vocabulary, search, shape, known, recipe, corpora, job.needs.unit == "cpu"
        )

    def has_only(self, data: Job) -> bool:
        """Whether its own identity already decides that corpus, and the direction."""
        has_one_direction = self.directions is not None and not self.directions.are_several
        return has_one_direction and list(self.corpora.values()) == [data]

    def translates(self, direction: Direction) -> bool:
        """True too where that cannot be known yet."""
        return not self.directions or bool(self.directions.find(*direction))

    def search_kind(self) -> str:
        if not self.search:
            raise UserError(f"{self.job.name} is a language model, which cannot translate.")
        return self.search

    def check_search(self, options: Mapping[str, Any]) -> None:
        names = SearchOptions.__dataclass_fields__
        SEARCHES[self.search_kind()].options(**{x: options[x] for x in options if x in names})


def check_parent(parent: Model, flag: str, recipe: Recipe, directions: Sequence[Direction]) -> None:
    if parent.shape and not recipe.train.shape_from_parent:
        check_settings(parent.shape, recipe.model, parent.job.name)
    if not (parent.recipe and parent.directions and recipe.objective.resolved().search):
        return
    sides = {"init_encoder": [0], "init_decoder": [1]}.get(flag, [0, 1])
    wanted = {direction[side] for direction in directions for side in sides}
    if not parent.search and (unseen := wanted - set(parent.directions.languages)):
        raise UserError(f"its {flag}, {parent.job.name}, is not pretrained on {min(unseen)}.")


def check_teacher(teacher: Model, direction: Direction, options: Mapping[str, Any]) -> None:
    teacher.check_search(options)
    if not teacher.translates(direction):
        raise UserError(f"its teacher, {teacher.job.name}, does not translate {direction}.")


def check_average(parts: Sequence[Model], counts: Mapping[str, int]) -> None:
    first = parts[0]
    if len({(part.vocabulary.key, part.search) for part in parts}) > 1:
        raise UserError("its stages differ in vocabulary or search. Start them from one parent.")
    for choice, count in counts.items():
        if first.job.kind != "train" or not first.recipe:
            raise UserError(f"{choice} needs a stage with a recipe, and {first.job.name} has none.")
        recipe = first.recipe
        if count > max(recipe.average.keep, recipe.checkpoint.keep if choice == "last" else 0):
            raise UserError(f"{first.job.name} keeps too few models. Set average.keep to {count}.")
