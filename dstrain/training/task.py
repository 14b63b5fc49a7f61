"""What a recipe asks of a corpus: which splits train and validate, and the model that fits."""

from dataclasses import dataclass
from typing import Any

from dstrain.config.schema import Recipe
from dstrain.data.packing import RowShape
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.vocabulary import Vocabulary
from dstrain.errors import UserError
from dstrain.model.stored import ModelConfig
from dstrain.objectives import OBJECTIVES
from dstrain.objectives.base import Objective

# Input up to this long is never split, even if the training sentences were all shorter.
_MIN_SOURCE_LIMIT = 128


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    corpus: PreparedCorpus
    # How often each split supplies an update.
    train_splits: dict[str, float]
    dev_splits: list[str]
    model_config: ModelConfig
    vocabularies: dict[str, Vocabulary]

    @staticmethod
    def plan(recipe: Recipe, corpus: PreparedCorpus) -> "Task":
        entry = corpus.split("train")
        if max(entry.longest) + 2 > recipe.model.max_positions:
            raise UserError(
                f"{corpus.location} has a sentence of {max(entry.longest)} pieces, too long for "
                f"model.max_positions={recipe.model.max_positions}. Raise that, or prepare with a lower --max-length."
            )
        config = ModelConfig(
            objective=recipe.objective.name,
            model=recipe.model,
            languages=entry.languages,
            vocabularies={
                language: corpus.manifest.vocabularies[language] for language in entry.languages
            },
            max_source_tokens=min(
                max(entry.longest[0], _MIN_SOURCE_LIMIT), recipe.model.max_positions - 2
            ),
            length_ratio=entry.tokens[1] / max(entry.tokens[0], 1),
        )
        corpus.check_sizes("train")
        vocabularies = {language: corpus.vocabulary(language) for language in entry.languages}
        return Task(recipe, corpus, {"train": 1.0}, ["dev"], config, vocabularies)

    def new_objective(self) -> Objective:
        """With a model whose weights are still to be initialised or loaded."""
        settings = self.recipe.objective
        return OBJECTIVES[settings.name](self.model_config.build(), self.model_config, settings)

    def tokens_per_side(self, objective: Objective) -> list[int]:
        entries = [self.corpus.split(split) for split in self.train_splits]
        return [
            sum(entry.tokens[side] + added * entry.sentences for entry in entries)
            for side, added in enumerate(objective.framing)
        ]

    def row_shape(self, objective: Objective) -> RowShape:
        (entry,) = (self.corpus.split(split) for split in self.train_splits)
        longest = [
            length + added for length, added in zip(entry.longest, objective.framing, strict=True)
        ]
        return RowShape.fit(
            self.recipe.train.tokens_per_update, self.tokens_per_side(objective), longest
        )

    def describe_data(self) -> dict[str, Any]:
        manifest = self.corpus.manifest
        fingerprints = {
            f"data {split}": manifest.fingerprint(split)
            for split in (*self.train_splits, *self.dev_splits)
        }
        fingerprints |= {
            f"vocabulary {language}": vocabulary.fingerprint
            for language, vocabulary in self.vocabularies.items()
        }
        return {
            "location": self.corpus.location,
            "languages": "-".join(self.model_config.languages),
            "sentences": sum(self.corpus.split(split).sentences for split in self.train_splits),
            "fingerprints": fingerprints,
        }
