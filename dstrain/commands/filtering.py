"""One rank's part in `filter`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.commands.derivation import Derivation
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Block, take_from_block
from dstrain.decoding.soundness import FAULTS, PairJudge
from dstrain.decoding.translator import Translator
from dstrain.model.stored import find_model_folder, weights_checksum
from dstrain.runtime.ranks import Ranks

_FEWEST_DEV_PAIRS, _MOST_DEV_PAIRS = 30, 1000
_SAMPLES = 100


class Filtering(Derivation):
    activity = "Scoring"
    nothing_left = "The models find no pair sound. Use better ones, or give --keep."

    def __init__(
        self,
        runs: Sequence[str | Path],
        data: str | Path,
        keep: float | None,
        precision: str,
        ranks: Ranks,
    ) -> None:
        if not runs:
            raise UserError("Name at least one model.")
        self._ranks, self._keep, self._corpus = ranks, keep, PreparedCorpus(data)
        corpus, manifest = self._corpus, self._corpus.manifest
        self._split, self._entry = "train", corpus.split("train")
        corpus.check_sizes("train")
        self._languages, self._old_tag = manifest.languages, manifest.settings.get("tag")
        self._vocabularies = {each: corpus.vocabulary(each) for each in self._languages}
        dev = [pair for pair in corpus.lines("dev") if all(map(str.strip, pair))]
        if len(dev) < _FEWEST_DEV_PAIRS:
            raise UserError(
                f"{corpus.location} has {len(dev)} dev pairs. Filtering learns what is sound from "
                f"them, so prepare it with {_FEWEST_DEV_PAIRS} or more."
            )
        translators = []
        for run in runs:
            translator = Translator.load(run, str(ranks.device), precision=precision)
            translator.directions.choose_for(corpus.location, self._languages, None, None)
            translators.append(translator)
        self._judge = PairJudge(translators, self._languages, dev[:_MOST_DEV_PAIRS])
        basis = {
            "filtered_from": manifest.input_fingerprint,
            "judges": [weights_checksum(find_model_folder(Path(run))) for run in runs],
            "precision": precision,
            "keep": keep,
        }
        self._fingerprint, self._settings = digest(basis), manifest.settings | basis

    def _text(self, block: int) -> list[list[str]]:
        return [
            self._vocabularies[language].decode(self._given(block, language).to_lists())
            for language in self._languages
        ]

    def _result(self, block: int) -> list[list[float]]:
        return list(self._judge.features(*self._text(block)).round(4).tolist())

    def _pairs(self, parts: Path, counts: Counter[str]) -> Iterator[Block]:
        blocks = range(len(self._entry.blocks))
        features = np.concatenate([np.float32(self._stored(parts, block)) for block in blocks])
        odds, faults = self._judge.verdicts(features)
        is_kept = odds > 0
        if self._keep:
            is_kept[:] = False
            is_kept[np.argsort(-odds, kind="stable")[: round(self._keep * len(odds))]] = True
        counts.update({name: int((faults[~is_kept] == at).sum()) for at, name in enumerate(FAULTS)})
        counts["read"], start = len(odds), 0
        # The pairs lie in random order, so the first are a fair sample.
        samples = self._settings["dropped_samples"] = list[list[str]]()
        for block in blocks:
            kept = is_kept[start : start + self._entry.blocks[block].sentences]
            if len(samples) < _SAMPLES and not kept.all():
                sources, targets = self._text(block)
                dropped = (
                    [FAULTS[faults[start + at]], sources[at], targets[at]]
                    for at in np.flatnonzero(~kept)
                )
                samples += islice(dropped, _SAMPLES - len(samples))
            start += len(kept)
            yield take_from_block(self._corpus.read_block("train", block), np.flatnonzero(kept))
