"""One rank's part in `distil`. Each translated block is a file, so any ranks can resume."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dstrain.base.directions import Directions, match_language
from dstrain.base.errors import Interrupted, UserError
from dstrain.base.files import digest, staged
from dstrain.base.languages import Direction
from dstrain.base.messages import log, progress_bar
from dstrain.commands.preparation import folder as corpus_folder
from dstrain.commands.preparation.vocabularies import write_vocabularies
from dstrain.data.filters import Filters, kept_pairs
from dstrain.data.manifest import Manifest, mono_split
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block, Sentences, positions_within, take_from_block
from dstrain.data.shards import write_split
from dstrain.data.symbols import BACK_TRANSLATION_TAG, checked_symbols, tagged
from dstrain.decoding.translator import Translator
from dstrain.model.stored import find_model_folder, weights_checksum
from dstrain.runtime.devices import keep_freed_memory
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.signals import Signals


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


class Distillation:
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

    def write(self, out: Path, overwrite: bool, signals: Signals) -> None:
        ranks, is_done = self._ranks, False
        with ExitStack() as cleanup:
            with ranks.together():
                if str(out.resolve()) == str(Path(self._corpus.location).resolve()):
                    raise UserError("--out would replace --data. Give it a new folder.")
                if ranks.is_first:
                    is_done = corpus_folder.is_up_to_date(out, self._fingerprint, overwrite)
                if ranks.is_first and not is_done:
                    cleanup.enter_context(corpus_folder.claimed(out, keeps_work=True))
            if ranks.first(is_done):
                log.info("%s is up to date.", out)
                return
            # Blocks of another teacher or search lie under another name.
            parts = out / corpus_folder.STAGING_NAME / self._fingerprint
            self._translate_missing(parts, signals)
            with ranks.together(), ranks.progress.unhurried():
                if ranks.is_first:
                    self._publish(parts, out)

    def _translate_missing(self, parts: Path, signals: Signals) -> None:
        ranks, blocks = self._ranks, range(len(self._entry.blocks))
        with ranks.together():
            parts.mkdir(exist_ok=True)
            done = {path.name for path in parts.iterdir()} if ranks.is_first else set()
        missing = ranks.first([block for block in blocks if f"{block}.json" not in done])
        if len(missing) < len(blocks):
            log.info("Resuming: %d of %d blocks are left.", len(missing), len(blocks))
        keep_freed_memory()
        rounds = range(0, len(missing), ranks.size)
        with progress_bar(rounds, "Translating", disable=not ranks.is_first or None) as shown:
            for first in shown:
                start, is_last = time.monotonic(), first + ranks.size >= len(missing)
                with ranks.together(), ranks.progress.unhurried():
                    for block in ranks.share(missing[first : first + ranks.size]):
                        with staged(parts / f"{block}.json") as staging:
                            staging.write_text(json.dumps(self._translate(block)))
                    if not is_last and signals.should_stop(True, time.monotonic() - start):
                        raise Interrupted("Stopped. The same command resumes.")

    def _given(self, index: int) -> Sentences:
        language = self._direction.source
        side = self._corpus.read_block(self._split, index)[self._entry.languages.index(language)]
        if not self._old_tag:
            return side
        count = len(self._vocabularies[language].encode([self._old_tag]).tokens)
        return Sentences(side.tokens[positions_within(side.lengths) >= count], side.lengths - count)

    def _translate(self, block: int) -> list[str]:
        lines = self._vocabularies[self._direction.source].decode(self._given(block).to_lists())
        return self._translator.translate(lines, **asdict(self._search))

    def _pairs(self, parts: Path, counts: Counter[str]) -> Iterator[Block]:
        given, made = self._direction
        for index in range(len(self._entry.blocks)):
            lines = json.loads((parts / f"{index}.json").read_text())
            sides = {given: self._given(index), made: self._vocabularies[made].encode(lines)}
            sources, targets = (sides[language] for language in self._languages)
            reasons = {"empty": np.array([not line.strip() for line in lines])}
            reasons |= self._filters.by_length(sources.lengths, targets.lengths)
            counts["read"] += len(lines)
            if self._tag:
                sources = tagged(sources, self._tag, self._vocabularies[self._languages[0]])
            yield take_from_block((sources, targets), kept_pairs(reasons, counts))

    def _publish(self, parts: Path, out: Path) -> None:
        staging, original = parts.parent, self._corpus.manifest
        counts: Counter[str] = Counter()
        held_out = {
            name: original.counts[name] for name in original.held_out if name in original.counts
        }
        train = write_split(staging, "train", self._languages, self._pairs(parts, counts))
        splits = {"train": train}
        if not train.sentences:
            raise UserError("Every translation is empty or out of proportion. Use a better model.")
        for name in original.held_out:
            splits[name] = write_split(staging, name, self._languages, self._corpus.blocks(name))
        manifest = Manifest(
            input_fingerprint=self._fingerprint,
            languages=self._languages,
            vocabularies=write_vocabularies(staging, self._vocabularies),
            splits=splits,
            settings=self._settings,
            counts={"train": dict(counts)} | held_out,
            conventions={},
        )
        corpus_folder.publish(staging, out, manifest)
