"""Which splits of which corpora a recipe trains and validates on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dstrain.base.errors import UserError
from dstrain.config.schema import Recipe
from dstrain.data.manifest import SplitEntry, mono_dev_split, mono_split
from dstrain.data.prepared import PreparedCorpus


class Source(NamedTuple):
    """A split that supplies rows, and how often."""

    corpus: PreparedCorpus
    split: str
    weight: float

    @property
    def entry(self) -> SplitEntry:
        return self.corpus.split(self.split)


def choose_splits(
    recipe: Recipe, corpus: PreparedCorpus, others: Sequence[PreparedCorpus]
) -> tuple[list[str], dict[str, Source], list[str]]:
    """The model's languages, what it trains on, and the first corpus's splits for validation."""
    if recipe.objective.resolved().reads_pairs:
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
    return languages, sources, dev_splits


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
