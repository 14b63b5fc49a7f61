"""The first half of `prepare`: read every input once, and shuffle it into bucket files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import remove
from dstrain.base.languages import base_language, find_language, is_unspaced
from dstrain.base.messages import progress_bar
from dstrain.commands.preparation.inputs import CorpusInputs
from dstrain.corpus.checks import in_wrong_script
from dstrain.corpus.conventions import Convention
from dstrain.corpus.mono.batches import ExtractionCounts
from dstrain.corpus.mono.chinese import in_script, is_traditional
from dstrain.corpus.mono.extraction import extract
from dstrain.corpus.normalising import match_key
from dstrain.corpus.pairs import PairReader
from dstrain.data.filters import Filters
from dstrain.data.manifest import MANIFEST_NAME, mono_dev_split, mono_split
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.shuffle import Record, gather, scatter

MAX_HELD_OUT = 1_000_000
# Without a parallel dev set, a language model is validated on sentences set aside here.
_MONO_DEV_SENTENCES, _MONO_DEV_ONE_IN = 1000, 20
_CONVENTION_SAMPLE = 20_000


@dataclass
class CorpusText:
    """Training splits are bucket files; dev and test splits are small, and stay in order."""

    scratch: Path
    seed: int
    languages: dict[str, list[str]] = field(default_factory=dict)
    shuffled: dict[str, list[Path]] = field(default_factory=dict)
    held_out: dict[str, list[Record]] = field(default_factory=dict)
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    conventions: dict[str, list[str]] = field(default_factory=dict)

    def sentences(self, split: str, side: int) -> Iterator[str]:
        return (record[side] for record, _ in gather(self.shuffled[split]))

    def held_out_keys(self, language: str) -> frozenset[str]:
        return frozenset(
            match_key(record[self.languages[split].index(language)])
            for split, records in self.held_out.items()
            if language in self.languages[split]
            for record in records
        ) - {""}

    def read_parallel(self, inputs: CorpusInputs, filters: Filters) -> None:
        for split, readers in inputs.parallel.items():
            self.languages[split] = inputs.languages
            if split != "train":
                self.held_out[split] = _read_held_out(readers, split)
        counts = self.counts["train"] = Counter(read=0, empty=0)

        def not_empty(pairs: Iterable[Record]) -> Iterator[Record]:
            for pair in pairs:
                counts["read"] += 1
                if filters.keep_empty or (pair[0].strip() and pair[1].strip()):
                    yield pair
                else:
                    counts["empty"] += 1

        pairs = chain(*inputs.parallel["train"])
        with progress_bar(pairs, "Reading train", unit=" pairs", unit_scale=True) as shown:
            self.shuffled["train"] = scatter(
                not_empty(shown), self.scratch / "train", self.seed, not filters.keep_repeats
            )
        if counts["read"] == counts["empty"]:
            raise UserError(
                f"{inputs.parallel['train'][0].files[0]} holds no pair with text on both sides."
            )

    def read_whole(self, language: str, paths: Sequence[Path]) -> None:
        """Text for a vocabulary alone, from files or prepared corpora. Nothing is held out."""
        split = mono_split(language)
        self.languages[split], self.counts[split] = [language], Counter()
        traditional, counts = find_language(language).script == "Hant", self.counts[split]
        corpora = [path for path in paths if (path / MANIFEST_NAME).is_file()]
        files = [path for path in paths if path not in corpora]
        sentences = chain(
            _extracted(files, language, traditional, counts),
            *(_training_text(PreparedCorpus(path), language, counts) for path in corpora),
        )
        self.shuffled[split] = scatter(zip(sentences), self.scratch / split, self.seed, True)

    def read_mono(
        self, language: str, paths: Sequence[Path], sample: int | None, add_train: bool
    ) -> None:
        split, dev_split = mono_split(language), mono_dev_split(language)
        self.languages[split] = self.languages[dev_split] = [language]
        counts = self.counts[split] = Counter(repeated=0, in_dev_or_test=0)
        side = self.languages["train"].index(language) if "train" in self.languages else None
        paired = [] if side is None else self.sentences("train", side)
        paired = list(islice(paired, _CONVENTION_SAMPLE))
        traditional = is_traditional(paired)
        if traditional is None:
            traditional = find_language(language).script == "Hant"
        sentences = _extracted(paths, language, traditional, counts)
        if side is not None and is_unspaced(language):
            convention = Convention(paired, language)
            self.conventions[split] = convention.changes
            sentences = map(convention, sentences)
        buckets = scatter(zip(sentences), self.scratch / f"all-{split}", self.seed, True)
        # Shuffled, so its first N distinct sentences are a uniform sample of the whole input.
        distinct = _distinct(buckets, counts)
        if side is None:
            head = islice(gather(buckets), _MONO_DEV_SENTENCES * _MONO_DEV_ONE_IN)
            size = len(list(islice(head, 0, None, _MONO_DEV_ONE_IN)))
            self.held_out[dev_split] = list(zip(islice(distinct, size)))
        else:
            self.held_out[dev_split] = [
                (pair[side],) for pair in self.held_out["dev"] if pair[side].strip()
            ]
        keys = self.held_out_keys(language)
        if base_language(language) == "zh":
            # Extraction has converted the text that these must match.
            keys |= {in_script(key, traditional) for key in keys}
        kept: Iterable[str] = islice(_without(keys, distinct, counts), sample)
        if side is not None and add_train:
            added = _in_own_script(self.sentences("train", side), language, counts)
            kept = chain(kept, _without(keys, added, counts))
        # Another seed, or the sample would fill only the first buckets again.
        self.shuffled[split] = scatter(zip(kept), self.scratch / split, self.seed + 1, True)
        remove(buckets[0].parent)


def _read_held_out(readers: Sequence[PairReader], split: str) -> list[Record]:
    # A row that is blank on both sides is no pair; every real pair is kept.
    rows = (pair for pair in chain(*readers) if pair[0].strip() or pair[1].strip())
    pairs: list[Record] = list(islice(rows, MAX_HELD_OUT + 1))
    if not 0 < len(pairs) <= MAX_HELD_OUT:
        raise UserError(
            f"{readers[0].files[0]}: the {split} set must hold from 1 to {MAX_HELD_OUT:,} pairs."
        )
    return pairs


def _extracted(
    paths: Sequence[Path], language: str, traditional: bool, counts: Counter[str]
) -> Iterator[str]:
    found = ExtractionCounts()
    for path in paths:
        yield from extract(path, language, counts=found, traditional=traditional)
    counts.update(vars(found), read=found.sentences)
    del counts["files"], counts["sentences"]


def _training_text(corpus: PreparedCorpus, language: str, counts: Counter[str]) -> Iterator[str]:
    splits = corpus.manifest.splits
    # Monolingual text usually holds that side of the pairs too. Repeats are merged.
    chosen = [x for x in ("train", mono_split(language)) if x in splits]
    if not (chosen := [x for x in chosen if language in splits[x].languages]):
        raise UserError(f"{corpus.location} has no {language} text. Check the language code.")
    counts["read"] += max(splits[split].sentences for split in chosen)
    for split in chosen:
        side = splits[split].languages.index(language)
        yield from (sides[side] for sides in corpus.lines(split))


def _in_own_script(sentences: Iterable[str], language: str, counts: Counter[str]) -> Iterator[str]:
    for batch in batched(filter(str.strip, sentences), 10_000):
        for sentence, is_wrong in zip(batch, in_wrong_script(batch, language), strict=True):
            if not is_wrong:
                counts["from_train"] += 1
                yield sentence


def _distinct(buckets: Sequence[Path], counts: Counter[str]) -> Iterator[str]:
    for (sentence,), repeats in gather(buckets):
        counts["repeated"] += repeats
        yield sentence


def _without(keys: frozenset[str], sentences: Iterable[str], counts: Counter[str]) -> Iterator[str]:
    for sentence in sentences:
        if match_key(sentence) in keys:
            counts["in_dev_or_test"] += 1
        else:
            yield sentence
