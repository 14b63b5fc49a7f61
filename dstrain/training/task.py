"""What a recipe asks of a corpus: which splits train and validate, and the model that fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dstrain.config.schema import Recipe
from dstrain.data.manifest import mono_dev_split, mono_split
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
        if OBJECTIVES[recipe.objective.name].reads_pairs:
            languages = _pair_languages(recipe, corpus)
            train_splits, dev_splits = {"train": 1.0}, ["dev"]
        else:
            languages = _mono_languages(recipe, corpus)
            power = 1 / (recipe.data.temperature or np.inf)
            sizes = {split: corpus.split(split).sentences for split in map(mono_split, languages)}
            train_splits = {
                split: (size / max(sizes.values())) ** power for split, size in sizes.items()
            }
            dev_splits = [mono_dev_split(language) for language in languages]
        for split in train_splits:
            corpus.check_sizes(split)
        entries = {language: corpus.manifest.vocabularies[language] for language in languages}
        if (
            not recipe.model.decoder_layers
            and len({entry.fingerprint for entry in entries.values()}) > 1
        ):
            raise UserError(
                f"{corpus.location} has a vocabulary per language, but one language model needs "
                f"one. Pretrain each apart, as with data.languages={languages[0]}, or prepare "
                "without --separate-vocab."
            )
        first = corpus.split(next(iter(train_splits)))
        config = ModelConfig(
            objective=recipe.objective.name,
            model=recipe.model,
            languages=languages,
            vocabularies=entries,
            max_source_tokens=min(
                max(first.longest[0], _MIN_SOURCE_LIMIT), recipe.model.max_positions - 2
            ),
            length_ratio=first.tokens[-1] / max(first.tokens[0], 1),
        )
        vocabularies = {language: corpus.vocabulary(language) for language in languages}
        return Task(recipe, corpus, train_splits, dev_splits, config, vocabularies)

    @property
    def sentences(self) -> int:
        return sum(self.corpus.split(split).sentences for split in self.train_splits)

    def new_objective(self) -> Objective:
        """With a model whose weights are still to be initialised or loaded."""
        settings = self.recipe.objective
        return OBJECTIVES[settings.name](self.model_config.build(), settings)

    def language_ids(self, split: str) -> list[int]:
        return [
            self.model_config.languages.index(language)
            for language in self.corpus.split(split).languages
        ]

    def tokens_per_side(self, objective: Objective) -> list[int]:
        entries = [self.corpus.split(split) for split in self.train_splits]
        return [
            sum(entry.tokens[side] + added * entry.sentences for entry in entries)
            for side, added in enumerate(objective.added_tokens)
        ]

    def row_shape(self, objective: Objective) -> RowShape:
        longest = np.max([self.corpus.split(split).longest for split in self.train_splits], axis=0)
        segments, tokens = (
            objective.longest_segments(longest.tolist()),
            self.recipe.train.tokens_per_update,
        )
        if self.recipe.objective.streams:
            return RowShape.of_windows(tokens, segments[0])
        return RowShape.fit(tokens, self.sentences, self.tokens_per_side(objective), segments)

    def describe_data(self) -> dict[str, Any]:
        manifest = self.corpus.manifest
        splits = (*self.train_splits, *self.dev_splits)
        fingerprints = {f"data {split}": manifest.fingerprint(split) for split in splits}
        fingerprints |= {
            f"vocabulary {language}": entry.fingerprint
            for language, entry in self.model_config.vocabularies.items()
        }
        return {
            "location": self.corpus.location,
            "languages": "-".join(self.model_config.languages),
            "sentences": self.sentences,
            "fingerprints": fingerprints,
        }


def _pair_languages(recipe: Recipe, corpus: PreparedCorpus) -> list[str]:
    if "train" not in corpus.manifest.splits:
        raise UserError(
            f"{corpus.location} holds only monolingual text. Prepare parallel text with --train "
            f"and --dev, and --vocab {corpus.location} to keep its vocabulary."
        )
    entry = corpus.split("train")
    if recipe.data.languages not in (None, tuple(entry.languages)):
        raise UserError(
            f"{corpus.location} is {'-'.join(entry.languages)}. Remove data.languages, which "
            "picks monolingual text."
        )
    if max(entry.longest) + 2 > recipe.model.max_positions:
        raise UserError(
            f"{corpus.location} has a sentence of {max(entry.longest)} pieces, too long for "
            f"model.max_positions={recipe.model.max_positions}. Raise that, or prepare with a "
            "lower --max-length."
        )
    return entry.languages


def _mono_languages(recipe: Recipe, corpus: PreparedCorpus) -> list[str]:
    everything = corpus.manifest.languages
    available = [
        language for language in everything if mono_split(language) in corpus.manifest.splits
    ]
    wanted = recipe.data.languages or available or everything
    for language in wanted:
        if language not in available:
            others = f", or choose data.languages from {', '.join(available)}" if available else ""
            raise UserError(
                f"{corpus.location} has no monolingual {language} text. Prepare it with --mono "
                f"{language}=PATH{others}."
            )
    return list(dict.fromkeys(wanted))
