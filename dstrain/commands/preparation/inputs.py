"""The files that `prepare` was pointed at, checked before any work starts."""

import glob
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list, digest
from dstrain.base.languages import check_language
from dstrain.corpus.aspec import open_aspec
from dstrain.corpus.mono.readers import input_files
from dstrain.corpus.pairs import PairReader, open_pairs, table_format
from dstrain.data.manifest import split_of_test_set

type TestSets = Paths | Mapping[str, str | Path]
type Columns = str | Sequence[str | int]

# Names become parts of file names and of metric names.
_TEST_NAME = re.compile(r"\w[\w-]*(?:\.[\w-]+)*")


@dataclass(frozen=True)
class CorpusInputs:
    languages: list[str]
    parallel: dict[str, list[PairReader]]
    mono: dict[str, list[Path]]
    columns: Sequence[str] = ()

    @property
    def _files_by_split(self) -> dict[str, list[Path]]:
        return {
            split: [path for reader in readers for path in reader.files]
            for split, readers in self.parallel.items()
        } | {
            f"mono.{language}": [file for path in paths for file in input_files(path)]
            for language, paths in self.mono.items()
        }

    @property
    def files(self) -> list[Path]:
        return [path for paths in self._files_by_split.values() for path in paths]

    def fingerprint(self, settings: Mapping[str, Any]) -> str:
        """Of the files' bytes and the settings; names and dates do not matter."""
        digests = {name: [*map(_digest, paths)] for name, paths in self._files_by_split.items()}
        return digest([self.languages, digests, settings, *self.columns], 16)


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def splits_of_tests(test: TestSets | None) -> dict[str, str | Path]:
    """A bare prefix is named `test`, or after its file if there are several."""
    given = list(test.items()) if isinstance(test, Mapping) else [*map(_named, as_list(test))]
    bare_count = sum(name is None for name, _ in given)
    splits: dict[str, str | Path] = {}
    for name, prefix in given:
        if name is None:
            name = _name_of_file(Path(prefix)) if bare_count > 1 else "test"
        if not _TEST_NAME.fullmatch(name) or len(name) > 60:
            raise UserError(
                f"{name!r} cannot name a test set. Write --test NAME=P, with a short name of "
                "letters, digits, _ and -."
            )
        if split_of_test_set(name).casefold() in map(str.casefold, splits):
            raise UserError(f"Two test sets are named {name}. Name each: --test NAME=P.")
        splits[split_of_test_set(name)] = prefix
    return splits


def _named(argument: str | Path) -> tuple[str | None, str | Path]:
    name, _, prefix = str(argument).partition("=")
    # A file's own name may hold an equals sign.
    is_path = isinstance(argument, Path) or glob.glob(f"{glob.escape(argument)}*")
    return (None, argument) if is_path or not prefix else (name, os.path.expanduser(prefix))


def _name_of_file(path: Path) -> str:
    suffix = table_format(path)
    stem = path.name[: path.name.lower().rindex(suffix)] if suffix else path.name
    return re.sub(r"\W+", "-", stem).strip("-")


def two_columns(columns: Columns | None) -> list[str]:
    if columns is None:
        return []
    names = columns.split(",") if isinstance(columns, str) else columns
    pair = [str(name).strip() for name in names]
    if len(pair) != 2 or pair[0] == pair[1] or not all(pair):
        raise UserError("--columns takes two different names or numbers, such as zh,ja or 2,3.")
    return pair


def find_inputs(
    src: str | None,
    tgt: str | None,
    prefixes: Mapping[str, Paths | None],
    columns: Columns | None,
    aspec: str | Path | None,
    aspec_pairs: int | None,
    mono: Mapping[str, Paths],
) -> CorpusInputs:
    given = {split: as_list(paths) for split, paths in prefixes.items() if paths}
    mono_paths = {language: list(map(Path, as_list(paths))) for language, paths in mono.items()}
    pair = [language for language in (src, tgt) if language]
    for language in (*pair, *mono):
        check_language(language)
    if aspec_pairs is not None and (not aspec or aspec_pairs < 1):
        raise UserError("--aspec-pairs needs --aspec, and a number of pairs above 0.")
    chosen = two_columns(columns)
    if chosen and not any(table_format(path) for paths in given.values() for path in paths):
        raise UserError("--columns needs a .tsv, .csv or .jsonl file to choose from.")
    if not given and not aspec:
        if not mono:
            raise UserError("Give a corpus: --train and --dev, or --aspec, or --mono LANG=PATH.")
        if missing := [language for language in pair if language not in mono]:
            raise UserError(
                f"There is no {missing[0]} text. Add --mono {missing[0]}=PATH, or --train and "
                "--dev."
            )
        return CorpusInputs(list(dict.fromkeys([*pair, *mono])), {}, mono_paths)

    if not src or not tgt or src == tgt:
        raise UserError("Give --src and --tgt two different language codes, such as zh and ja.")
    if others := [language for language in mono if language not in pair]:
        raise UserError(
            f"--mono {others[0]} is neither --src {src} nor --tgt {tgt}. Use one of those codes."
        )
    if aspec:
        if given:
            flag = next(iter(given)).partition(".")[0]
            raise UserError(f"--aspec brings its own splits. Remove --{flag}.")
        return CorpusInputs(pair, open_aspec(Path(aspec), (src, tgt), aspec_pairs), mono_paths)
    for split in ("train", "dev"):
        if split not in given:
            raise UserError(f"--{split} is missing. A parallel corpus needs --train and --dev.")
    parallel = {
        split: [open_pairs(path, pair, chosen) for path in paths] for split, paths in given.items()
    }
    return CorpusInputs(pair, parallel, mono_paths, chosen)
