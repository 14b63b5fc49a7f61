"""What a recipe asks of a corpus: which splits train and validate, and the model that fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from dstrain.config.schema import Recipe
from dstrain.data.manifest import SplitEntry, mono_dev_split, mono_split
from dstrain.data.packing import RowShape
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import EOS
from dstrain.data.shards import occurring_pieces
from dstrain.data.vocabulary import Vocabulary
from dstrain.errors import UserError
from dstrain.model.stored import ModelConfig, StoredModel
from dstrain.objectives import OBJECTIVES
from dstrain.objectives.base import Objective

# Input up to this long is never split, even if the training sentences were all shorter.
_MIN_SOURCE_LIMIT = 128
# Matrix products are fastest on sizes that are multiples of this.
_OUTPUT_STEP = 64
# Sparing fewer pieces would not repay copying the others' rows.
_MOST_TARGET_SHARE = 0.9


class Source(NamedTuple):
    """A split that supplies rows, and how often."""

    corpus: PreparedCorpus
    split: str
    weight: float

    @property
    def entry(self) -> SplitEntry:
        return self.corpus.split(self.split)


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    # The first corpus: it gives the vocabulary and the dev set.
    corpus: PreparedCorpus
    sources: dict[str, Source]
    dev_splits: list[str]
    model_config: ModelConfig
    vocabularies: dict[str, Vocabulary]

    @staticmethod
    def plan(recipe: Recipe, corpus: PreparedCorpus, *others: PreparedCorpus) -> "Task":
        if OBJECTIVES[recipe.objective.name].reads_pairs:
            languages = _pair_languages(recipe, corpus)
            sources, dev_splits = _mixed_pairs(recipe, [corpus, *others]), ["dev"]
        elif others or recipe.data.weights:
            raise UserError(
                "Only parallel corpora are mixed by weight. For a language model, give one --data "
                "that was prepared with every --mono text."
            )
        else:
            languages = _mono_languages(recipe, corpus)
            power = 1 / (recipe.data.temperature or np.inf)
            sizes = {split: corpus.split(split).sentences for split in map(mono_split, languages)}
            sources = {
                split: Source(corpus, split, (size / max(sizes.values())) ** power)
                for split, size in sizes.items()
            }
            dev_splits = [mono_dev_split(language) for language in languages]
        for split in dev_splits:
            corpus.check_sizes(split)
        for source in sources.values():
            source.corpus.check_sizes(source.split)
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
        first = next(iter(sources.values())).entry
        longest = max(source.entry.longest[0] for source in sources.values())
        config = ModelConfig(
            objective=recipe.objective.name,
            model=recipe.model,
            languages=languages,
            vocabularies=entries,
            max_source_tokens=min(max(longest, _MIN_SOURCE_LIMIT), recipe.model.max_positions - 2),
            length_ratio=first.tokens[-1] / max(first.tokens[0], 1),
        )
        vocabularies = {language: corpus.vocabulary(language) for language in languages}
        return Task(recipe, corpus, sources, dev_splits, config, vocabularies)

    @property
    def sentences(self) -> int:
        return sum(source.entry.sentences for source in self.sources.values())

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(weight.numel() for weight in self.model_config.build().parameters())

    def new_objective(self) -> Objective:
        """With a model whose weights are still to be initialised or loaded."""
        settings = self.recipe.objective
        return OBJECTIVES[settings.name](self.model_config.build(), settings)

    def empty_objective(self, device: torch.device) -> Objective:
        """For evaluation, with room for weights that are still to be copied in."""
        with torch.device("meta"):
            objective = self.new_objective()
        return objective.to_empty(device=device).eval()

    def stored(self, objective: Objective) -> StoredModel:
        return StoredModel(self.model_config, objective.model, self.vocabularies)

    def language_ids(self, split: str) -> list[int]:
        return [
            self.model_config.languages.index(language)
            for language in self.corpus.split(split).languages
        ]

    def target_pieces(self) -> np.ndarray | None:
        """Ascending ids that cover every label of a translation model, if that spares enough."""
        if not self.recipe.model.decoder_layers:
            return None
        size = len(self.vocabularies[self.model_config.languages[-1]])
        occurs = np.any(
            [occurring_pieces(source.entry, -1, size) for source in self.sources.values()], axis=0
        )
        occurs[EOS] = True
        count = occurs.sum() + -occurs.sum() % _OUTPUT_STEP
        if count > _MOST_TARGET_SHARE * size:
            return None
        return np.sort(np.argsort(~occurs, kind="stable")[:count])

    def tokens_per_side(self, objective: Objective) -> list[int]:
        entries = [source.entry for source in self.sources.values()]
        return [
            sum(entry.tokens[side] + added * entry.sentences for entry in entries)
            for side, added in enumerate(objective.added_tokens)
        ]

    def row_shape(self, objective: Objective) -> RowShape:
        longest = np.max([source.entry.longest for source in self.sources.values()], axis=0)
        segments, tokens = (
            objective.longest_segments(longest.tolist()),
            self.recipe.train.tokens_per_update,
        )
        if self.recipe.objective.streams:
            return RowShape.of_windows(tokens, segments[0])
        return RowShape.fit(tokens, self.sentences, self.tokens_per_side(objective), segments)

    def describe_data(self) -> dict[str, Any]:
        splits = self.sources | {split: Source(self.corpus, split, 0) for split in self.dev_splits}
        fingerprints = {
            f"data {name}": corpus.manifest.fingerprint(split)
            for name, (corpus, split, _) in splits.items()
        }
        fingerprints |= {
            f"vocabulary {language}": entry.fingerprint
            for language, entry in self.model_config.vocabularies.items()
        }
        return {
            "location": " + ".join(dict.fromkeys(each.corpus.location for each in splits.values())),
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


def _mixed_pairs(recipe: Recipe, corpora: list[PreparedCorpus]) -> dict[str, Source]:
    def identity(corpus: PreparedCorpus) -> tuple[list[str], list[str]]:
        languages = _pair_languages(recipe, corpus)
        return languages, [corpus.manifest.vocabularies[each].fingerprint for each in languages]

    first = corpora[0]
    languages, fingerprints = identity(first)
    for corpus in corpora[1:]:
        their_languages, their_fingerprints = identity(corpus)
        if their_languages != languages:
            raise UserError(
                f"{corpus.location} is {'-'.join(their_languages)}, but {first.location} is "
                f"{'-'.join(languages)}. Mixed corpora need the same direction."
            )
        if their_fingerprints != fingerprints:
            raise UserError(
                f"{corpus.location} has another vocabulary than {first.location}. "
                f"Prepare it with --vocab {first.location}."
            )
    # Unless weighted, corpora mix as if they were joined.
    weights = recipe.data.weights or [sum(each.split("train").tokens) + 1 for each in corpora]
    if len(weights) != len(corpora):
        raise UserError(
            f"data.weights has {len(weights)} weights for {len(corpora)} --data. Give one for each."
        )
    return {
        f"train {number}" if number > 1 else "train": Source(corpus, "train", weight)
        for number, (corpus, weight) in enumerate(zip(corpora, weights, strict=True), 1)
    }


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
