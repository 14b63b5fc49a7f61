"""The text that a study is given, and what its stages need of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list, digest
from dstrain.commands.preparation.inputs import (
    Columns,
    CorpusInputs,
    TestSets,
    find_inputs,
    splits_of_tests,
)
from dstrain.config.schema import Recipe
from dstrain.data.filters import Filters
from dstrain.studies.schema import Preparation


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

    @property
    def languages(self) -> list[str]:
        return self._inputs.languages

    def preparation(self, options: Preparation, has_mono: bool) -> tuple[dict[str, Any], str]:
        """The flags of `prepare`, and a digest of them with the files' content."""
        chosen = options.model_dump(exclude_defaults=True)
        Filters(**{key: chosen[key] for key in chosen if key in Filters.__dataclass_fields__})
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
