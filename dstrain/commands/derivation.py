"""One rank's part in making a corpus from another.

Each block's result is a file, so any ranks can resume.
"""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from dstrain.base.errors import Interrupted, UserError
from dstrain.base.files import staged
from dstrain.base.messages import log, progress_bar
from dstrain.commands.preparation import folder as corpus_folder
from dstrain.commands.preparation.vocabularies import write_vocabularies
from dstrain.data.manifest import Manifest, SplitEntry
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block, Sentences, positions_within
from dstrain.data.shards import write_split
from dstrain.data.tokenizer import Tokenizer
from dstrain.runtime.devices import keep_freed_memory
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.signals import Signals


class Derivation:
    activity: ClassVar[str]
    nothing_left: ClassVar[str]

    _ranks: Ranks
    _corpus: PreparedCorpus
    # The split that is read, and the tag of its sources, which no model is shown.
    _split: str
    _entry: SplitEntry
    _old_tag: str | None
    # Of the new corpus.
    _languages: list[str]
    _vocabularies: dict[str, Tokenizer]
    _settings: dict[str, Any]
    _fingerprint: str

    def _result(self, block: int) -> Any:
        """The costly work on a block, as anything that JSON can hold."""
        raise NotImplementedError

    def _pairs(self, parts: Path, counts: Counter[str]) -> Iterator[Block]:
        """The new training pairs, from each block's `_stored` result."""
        raise NotImplementedError

    def _stored(self, parts: Path, block: int) -> Any:
        return json.loads((parts / f"{block}.json").read_text())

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
            # Blocks of other models or settings lie under another name.
            parts = out / corpus_folder.STAGING_NAME / self._fingerprint
            self._work_on_missing(parts, signals)
            with ranks.together(), ranks.progress.unhurried():
                if ranks.is_first:
                    self._publish(parts, out)

    def _work_on_missing(self, parts: Path, signals: Signals) -> None:
        ranks, blocks = self._ranks, range(len(self._entry.blocks))
        with ranks.together():
            parts.mkdir(exist_ok=True)
            done = {path.name for path in parts.iterdir()} if ranks.is_first else set()
        missing = ranks.first([block for block in blocks if f"{block}.json" not in done])
        if len(missing) < len(blocks):
            log.info("Resuming: %d of %d blocks are left.", len(missing), len(blocks))
        keep_freed_memory()
        rounds = range(0, len(missing), ranks.size)
        with progress_bar(rounds, self.activity, disable=not ranks.is_first or None) as shown:
            for first in shown:
                start, is_last = time.monotonic(), first + ranks.size >= len(missing)
                with ranks.together(), ranks.progress.unhurried():
                    for block in ranks.share(missing[first : first + ranks.size]):
                        with staged(parts / f"{block}.json") as staging:
                            staging.write_text(json.dumps(self._result(block)))
                    if not is_last and signals.should_stop(True, time.monotonic() - start):
                        raise Interrupted("Stopped. The same command resumes.")

    def _given(self, index: int, language: str) -> Sentences:
        side = self._corpus.read_block(self._split, index)[self._entry.languages.index(language)]
        if not self._old_tag or language != self._entry.languages[0]:
            return side
        count = len(self._vocabularies[language].encode([self._old_tag]).tokens)
        return Sentences(side.tokens[positions_within(side.lengths) >= count], side.lengths - count)

    def _publish(self, parts: Path, out: Path) -> None:
        staging, original = parts.parent, self._corpus.manifest
        counts: Counter[str] = Counter()
        held_out = {
            name: original.counts[name] for name in original.held_out if name in original.counts
        }
        train = write_split(staging, "train", self._languages, self._pairs(parts, counts))
        splits = {"train": train}
        if not train.sentences:
            raise UserError(self.nothing_left)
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
