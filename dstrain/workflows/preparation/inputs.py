"""The files that `prepare` was pointed at, checked before any work starts."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstrain.corpus.aspec import open_aspec
from dstrain.corpus.mono import input_files
from dstrain.corpus.pairs import PairReader, open_pairs
from dstrain.errors import UserError
from dstrain.files import Paths, as_list
from dstrain.languages import check_language


@dataclass(frozen=True)
class CorpusInputs:
    languages: list[str]
    parallel: dict[str, list[PairReader]]
    mono: dict[str, list[Path]]

    def fingerprint(self, settings: Mapping[str, Any]) -> str:
        """Of the files' bytes and the settings; names and dates do not matter."""
        groups = {
            split: [path for reader in readers for path in reader.files]
            for split, readers in self.parallel.items()
        } | {
            f"mono.{language}": [file for path in paths for file in input_files(path)]
            for language, paths in self.mono.items()
        }
        digests = {name: [_digest(path) for path in paths] for name, paths in groups.items()}
        described = json.dumps([self.languages, digests, settings], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:16]


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def find_inputs(
    src: str | None,
    tgt: str | None,
    prefixes: Mapping[str, Paths | None],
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
            raise UserError(f"--aspec brings its own splits. Remove --{next(iter(given))}.")
        return CorpusInputs(pair, open_aspec(Path(aspec), (src, tgt), aspec_pairs), mono_paths)
    for split in ("train", "dev"):
        if split not in given:
            raise UserError(f"--{split} is missing. A parallel corpus needs --train and --dev.")
    parallel = {
        split: [open_pairs(path, (src, tgt)) for path in paths] for split, paths in given.items()
    }
    return CorpusInputs(pair, parallel, mono_paths)
