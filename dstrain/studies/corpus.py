"""The text that a study is given, and what its stages need of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list, digest
from dstrain.base.languages import Direction
from dstrain.commands.preparation.inputs import (
    Columns,
    CorpusInputs,
    TestSets,
    find_inputs,
    splits_of_tests,
    two_columns,
)
from dstrain.config.schema import Recipe
from dstrain.corpus.mono.extraction import extract
from dstrain.corpus.pairs import table_format
from dstrain.data.filters import Filters
from dstrain.data.symbols import checked_symbols
from dstrain.studies.reading import PATH_KEYS, located
from dstrain.studies.schema import Data, Preparation
from dstrain.studies.stages import refuse_unknown

# Enough to meet a language's pieces, without reading the whole of a Wikipedia.
_MONO_LINES = 1_000_000


@dataclass
class Corpus:
    src: str | None = None
    tgt: str | None = None
    train: Paths | None = None
    dev: Paths | None = None
    devtest: Paths | None = None
    test: TestSets | None = None
    columns: Columns | None = None
    aspec: str | Path | None = None
    mono: Mapping[str, Paths] | None = None

    @property
    def _prefixes(self) -> dict[str, Paths | None]:
        return {split: getattr(self, split) for split in ("train", "dev", "devtest")}

    @cached_property
    def _inputs(self) -> CorpusInputs:
        if not self.train and not self.aspec:
            raise UserError("A study needs parallel text: give --train and --dev, or --aspec.")
        prefixes = self._prefixes | splits_of_tests(self.test)
        return find_inputs(
            self.src, self.tgt, prefixes, self.columns, self.aspec, None, self.mono or {}
        )

    @cached_property
    def _parallel_fingerprint(self) -> str:
        return replace(self._inputs, mono={}).fingerprint({})

    @cached_property
    def _mono_fingerprint(self) -> str:
        return replace(self._inputs, parallel={}).fingerprint({})

    @cached_property
    def held_out_fingerprint(self) -> str:
        """Equal for a corpus and its reverse."""
        readers = [
            x for split, each in self._inputs.parallel.items() for x in each if split != "train"
        ]
        return digest(sorted(str(path.resolve()) for reader in readers for path in reader.files))

    def training_fingerprint(self, has_mono: bool) -> str:
        """Of what `training_lines` gives."""
        train = {"train": self._inputs.parallel["train"]}
        return replace(self._inputs, parallel=train, mono={}).fingerprint(
            {"mono": has_mono and self._mono_fingerprint}
        )

    def training_lines(self, has_mono: bool) -> Iterator[str]:
        for pair in chain(*self._inputs.parallel["train"]):
            yield from pair
        for language, paths in self._inputs.mono.items() if has_mono else []:
            yield from islice((x for path in paths for x in extract(path, language)), _MONO_LINES)

    def check(self) -> None:
        """Refuse files that are missing, and flags that do not go together."""
        assert self._inputs.parallel

    @property
    def languages(self) -> list[str]:
        return self._inputs.languages

    def preparation(self, options: Preparation, has_mono: bool) -> tuple[dict[str, Any], str]:
        """The flags of `prepare`, and a digest of them with the files' content."""
        chosen = options.model_dump(exclude_defaults=True)
        Filters(**{key: chosen[key] for key in chosen if key in Filters.__dataclass_fields__})
        checked_symbols([*options.reserve, *filter(None, [options.tag])])
        if options.aspec_pairs and not self.aspec:
            raise UserError("aspec_pairs needs --aspec.")
        if not has_mono:
            chosen.pop("mono_sample", None)
        identity = digest([self._parallel_fingerprint, has_mono and self._mono_fingerprint, chosen])
        paths = self._prefixes | {"aspec": self.aspec}
        flags: dict[str, Any] = {"src": self.src, "tgt": self.tgt}
        for flag, given in paths.items():
            flags[flag] = [Path(path).absolute() for path in as_list(given)]
        flags["test"] = [
            f"{split.removeprefix('test.')}={Path(path).absolute()}"
            for split, path in splits_of_tests(self.test).items()
        ]
        flags["columns"] = ",".join(self._inputs.columns) or None
        mono = self._inputs.mono if has_mono else {}
        flags["mono"] = [f"{code}={path.absolute()}" for code in mono for path in mono[code]]
        return flags | chosen, identity

    def check_for(self, recipe: Recipe, options: Preparation) -> None:
        if recipe.objective.resolved().reads_pairs:
            return
        languages = recipe.data.languages or self._inputs.languages
        for language in languages:
            if language not in self._inputs.mono:
                raise UserError(f"it pretrains on {language} text. Add --mono {language}=PATH.")
        if options.separate_vocab and len(set(languages)) > 1:
            raise UserError("one language model cannot read two vocabularies. Set data.languages.")

    def direction_to_distil(self, split: str) -> Direction:
        source, target = self.languages
        if split != "train" and (language := split.removeprefix("mono.")) not in self._inputs.mono:
            raise UserError(f"it translates {language} text. Add --mono {language}=PATH.")
        return Direction(target, source) if split == f"mono.{target}" else Direction(source, target)


def corpus_of(name: str, entries: Mapping[str, Data], given: Corpus, base: Path) -> Corpus:
    """The text of a study's entry. `given` is the command's, and `base` the study file's folder."""
    entry = entries[name]
    own = entry.model_dump(include=set(Corpus.__dataclass_fields__), exclude_none=True)
    own |= {key: located(own[key], base) for key in own.keys() & PATH_KEYS}
    if entry.columns:
        own["columns"] = ",".join(entry.columns)
    if entry.reverse:
        refuse_unknown("data", entry.reverse, entries)
        if entries[entry.reverse].reverse:
            raise UserError(f"{entry.reverse} is a reverse itself. Name an entry that is not.")
        given = corpus_of(entry.reverse, entries, given, base)
        own = {"src": given.tgt, "tgt": given.src} | own
    if entry.train or entry.aspec:
        given = Corpus(given.src, given.tgt, mono=given.mono)
    corpus = replace(given, **own)
    if (corpus.src, corpus.tgt) != (given.src, given.tgt):
        if not entry.mono:
            mono = given.mono or {}
            corpus.mono = {code: mono[code] for code in mono if code in (corpus.src, corpus.tgt)}
        if given.src and not entry.columns and _has_tables(given):
            # A table's source comes first, so other languages are other columns.
            if not given.columns or (corpus.src, corpus.tgt) != (given.tgt, given.src):
                raise UserError("it reads a table in other languages. Give it columns.")
            corpus.columns = two_columns(given.columns)[::-1]
    return corpus


def _has_tables(corpus: Corpus) -> bool:
    paths = [*as_list(corpus.train), *as_list(corpus.dev), *splits_of_tests(corpus.test).values()]
    return any(map(table_format, paths))
