"""One rank's part in `distil`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dstrain.base.directions import Directions, match_language
from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.base.languages import Direction
from dstrain.commands.derivation import Derivation
from dstrain.data.filters import Filters, kept_pairs
from dstrain.data.manifest import mono_split
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block, take_from_block
from dstrain.data.symbols import BACK_TRANSLATION_TAG, checked_symbols, tagged
from dstrain.decoding.translator import Translator
from dstrain.model.stored import find_model_folder, weights_checksum
from dstrain.runtime.ranks import Ranks


class Assignment(NamedTuple):
    """What the user asks to have translated. None leaves a choice to the corpus and the model."""

    data: str | Path
    split: str | None
    src: str | None
    tgt: str | None
    tag: str | None

    def direction(self, corpus: PreparedCorpus, known: Directions) -> Direction:
        """As the corpus spells its languages."""
        languages, source = corpus.manifest.languages, self.src
        if source is None:
            source = next((each for each in languages if mono_split(each) == self.split), None)
        if "train" in corpus.manifest.splits:
            return known.choose_for(corpus.location, languages, source, self.tgt)[0]
        if source is None and len(languages) == 1:
            source = languages[0]
        chosen = known.choose(source, self.tgt)
        return Direction(*(match_language(each, languages) or each for each in chosen))


class Distillation(Derivation):
    activity = "Translating"
    nothing_left = "Every translation is empty or out of proportion. Use a better model."

    def __init__(
        self,
        runs: Sequence[str | Path],
        asked: Assignment,
        precision: str,
        search_options: Mapping[str, Any],
        ranks: Ranks,
    ) -> None:
        checked_symbols(asked.tag or None)
        self._ranks, self._corpus = ranks, PreparedCorpus(asked.data)
        translator = Translator.load(runs, str(ranks.device), precision=precision)
        self._direction = direction = asked.direction(self._corpus, translator.directions)
        self._translator = translator = translator.toward(*direction)
        self._search = translator.options(**search_options)
        manifest, mono = self._corpus.manifest, mono_split(direction.source)
        is_parallel = "train" in manifest.splits
        self._split = asked.split or ("train" if is_parallel else mono)
        self._entry = self._corpus.split(self._split)
        if self._split not in ("train", mono):
            raise UserError(
                f"The model is to read {direction.source}, so --split must be train or {mono}. "
                "Dev and test stay as they are."
            )
        self._corpus.check_sizes(self._split)
        # Monolingual text on its own is taken for the target side: back-translation.
        self._languages = manifest.languages if is_parallel else list(direction)[::-1]
        self._vocabularies = {
            language: self._corpus.vocabulary(language)
            if language in manifest.vocabularies
            else translator.vocabularies[translator.direction[direction.index(language)]]
            for language in self._languages
        }
        is_back = direction.target == self._languages[0]
        # The corpus's own tag is kept from the teacher, and then put back.
        self._old_tag = None if is_back or self._split == mono else manifest.settings.get("tag")
        usual_tag = BACK_TRANSLATION_TAG if is_back else self._old_tag
        self._tag = usual_tag if asked.tag is None else asked.tag
        self._settings = {
            "distilled_from": manifest.input_fingerprint,
            "split": self._split,
            "teachers": [weights_checksum(find_model_folder(Path(run))) for run in runs],
            "precision": precision,
        } | self._search.describe()
        # Left out where they say nothing, so that a corpus made without them stays up to date.
        if self._tag:
            self._settings["tag"] = self._tag
        if translator.directions.are_several:
            self._settings["direction"] = str(direction)
        self._fingerprint = digest(self._settings)
        limits = {name: manifest.settings[name] for name in ("max_length", "max_ratio")}
        self._filters, self._settings = Filters(**limits), self._settings | limits

    def _result(self, block: int) -> list[str]:
        source = self._direction.source
        lines = self._vocabularies[source].decode(self._given(block, source).to_lists())
        return self._translator.translate(lines, **asdict(self._search))

    def _pairs(self, parts: Path, counts: Counter[str]) -> Iterator[Block]:
        given, made = self._direction
        for index in range(len(self._entry.blocks)):
            lines = self._stored(parts, index)
            sides = {given: self._given(index, given), made: self._vocabularies[made].encode(lines)}
            sources, targets = (sides[language] for language in self._languages)
            reasons = {"empty": np.array([not line.strip() for line in lines])}
            reasons |= self._filters.by_length(sources.lengths, targets.lengths)
            counts["read"] += len(lines)
            if self._tag:
                sources = tagged(sources, self._tag, self._vocabularies[self._languages[0]])
            yield take_from_block((sources, targets), kept_pairs(reasons, counts))
