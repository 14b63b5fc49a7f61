"""Which splits of which corpora a recipe trains and validates on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dstrain.base.errors import UserError
from dstrain.base.languages import Direction
from dstrain.config.schema import DataSettings, Recipe
from dstrain.data.manifest import SplitEntry, mono_dev_split, mono_split
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block


class Source(NamedTuple):
    """A split, read from its first side to its last or the reverse, and its share of the tokens."""

    corpus: PreparedCorpus
    split: str
    weight: float = 0
    is_reversed: bool = False

    @property
    def entry(self) -> SplitEntry:
        entry, by_side = self.corpus.split(self.split), ("languages", "tokens", "longest", "pieces")
        if not self.is_reversed:
            return entry
        return entry.model_copy(update={name: getattr(entry, name)[::-1] for name in by_side})

    @property
    def direction(self) -> Direction:
        return Direction(*self.entry.languages)

    @property
    def size(self) -> int:
        return sum(self.entry.tokens) + 1

    def read(self) -> Block:
        return self.corpus.read_split(self.split)[:: -1 if self.is_reversed else 1]

    def lines(self) -> Iterator[tuple[str, ...]]:
        return (each[:: -1 if self.is_reversed else 1] for each in self.corpus.lines(self.split))


def choose_splits(
    recipe: Recipe, corpora: Sequence[PreparedCorpus]
) -> tuple[dict[str, Source], dict[str, Source]]:
    """What to train on, and a dev set for each direction or language, by their stored names."""
    corpus = corpora[0]
    if recipe.objective.resolved().reads_pairs:
        sources = _mixed_pairs(recipe, corpora)
        dev_sets = _first_dev_sets(list(sources.values()))
    elif len(corpora) > 1 or recipe.data.weights:
        raise UserError(
            "Only parallel corpora are mixed by weight. For a language model, give one --data "
            "that was prepared with every --mono text."
        )
    elif recipe.data.both_directions:
        raise UserError("Monolingual text has no direction. Remove data.both_directions.")
    else:
        languages, power = _mono_languages(recipe, corpus), _power(recipe.data)
        sizes = {split: corpus.split(split).sentences for split in map(mono_split, languages)}
        sources = {
            split: Source(corpus, split, (size / max(sizes.values())) ** power)
            for split, size in sizes.items()
        }
        dev_sets = {split: Source(corpus, split) for split in map(mono_dev_split, languages)}
    for source in (dev_sets | sources).values():
        source.corpus.check_sizes(source.split)
    return sources, dev_sets


def _power(data: DataSettings) -> float:
    return 1 / (data.temperature or np.inf)


def _check_pairs(recipe: Recipe, corpus: PreparedCorpus) -> None:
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


def _mixed_pairs(recipe: Recipe, corpora: Sequence[PreparedCorpus]) -> dict[str, Source]:
    data, sources = recipe.data, dict[str, Source]()
    if data.weights and len(data.weights) != len(corpora):
        raise UserError(
            f"data.weights has {len(data.weights)} weights for {len(corpora)} --data. Give one "
            "for each."
        )
    for number, corpus in enumerate(corpora):
        _check_pairs(recipe, corpus)
        # Reversed, a tagged corpus would teach the model to write its tag.
        reverses = data.both_directions and not corpus.manifest.settings.get("tag")
        weight = data.weights[number] if data.weights else Source(corpus, "train").size
        name = f"train {number + 1}" if number else "train"
        sources[name] = Source(corpus, "train", weight / 2 if reverses and data.weights else weight)
        if reverses:
            sources[f"{name} reversed"] = sources[name]._replace(is_reversed=True)
    if data.both_directions and len(sources) == len(corpora):
        raise UserError(
            "A corpus with a tag is not reversed, and every --data has one. Remove "
            "data.both_directions, or add a corpus without a tag."
        )
    totals = Counter[Direction]()
    for source in sources.values():
        totals[source.direction] += source.size
    _check_vocabularies(corpora, are_several=len(totals) > 1)
    if data.weights or len(totals) == 1:
        return sources
    # The temperature weighs directions. Within one, corpora mix as if they were joined.
    largest = max(totals.values())
    factors = {way: (total / largest) ** _power(data) / total for way, total in totals.items()}
    return {
        name: source._replace(weight=source.weight * factors[source.direction])
        for name, source in sources.items()
    }


def _check_vocabularies(corpora: Sequence[PreparedCorpus], are_several: bool) -> None:
    def fingerprints(corpus: PreparedCorpus) -> list[str]:
        vocabularies = corpus.manifest.vocabularies
        return [vocabularies[language].fingerprint for language in corpus.split("train").languages]

    first, one_for_all = corpora[0], "Learn one with `dstrain vocab`, and prepare with --vocab."
    for corpus in corpora:
        if are_several and len(set(fingerprints(corpus))) > 1:
            raise UserError(
                f"{corpus.location} has a vocabulary per language, but a model with several "
                f"directions needs one. {one_for_all}"
            )
        if fingerprints(corpus) != fingerprints(first):
            is_covered = set(corpus.manifest.languages) <= first.manifest.vocabularies.keys()
            remedy = f"Prepare it with --vocab {first.location}." if is_covered else one_for_all
            raise UserError(
                f"{corpus.location} has another vocabulary than {first.location}. {remedy}"
            )


def _first_dev_sets(sources: Sequence[Source]) -> dict[str, Source]:
    chosen: dict[Direction, Source] = {}
    for source in sources:
        earlier = chosen.get(source.direction)
        if not earlier or "dev" not in earlier.corpus.manifest.splits:
            chosen[source.direction] = source._replace(split="dev")
    for direction, source in chosen.items():
        if "dev" not in source.corpus.manifest.splits:
            raise UserError(
                f"{source.corpus.location} has no dev set, and no other --data has one for "
                f"{direction}. Add a corpus that was prepared with --dev."
            )
    return {f"dev {way}" if len(chosen) > 1 else "dev": each for way, each in chosen.items()}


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
