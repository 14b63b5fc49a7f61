"""From shuffled bucket files to blocks of tokens, on all cores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dstrain.base.messages import progress_bar
from dstrain.base.parallel import map_in_order
from dstrain.corpus.checks import in_wrong_script
from dstrain.corpus.normalising import match_key
from dstrain.data.filters import Filters, kept_pairs
from dstrain.data.sentencepiece import SentencePieceTokenizer
from dstrain.data.sentences import Block, take_from_block
from dstrain.data.shuffle import gather

# Text per task: enough to outweigh sending the vocabulary along.
_TASK_BYTES = 4 << 20


@dataclass(frozen=True)
class Encoder:
    """Tokenises some buckets in a worker. `held_out` has, per side, dev's and test's keys."""

    vocabulary_models: Sequence[bytes]
    languages: Sequence[str]
    filters: Filters | None = None
    held_out: Sequence[frozenset[str]] = ()

    def __call__(self, buckets: Sequence[Path]) -> tuple[Block, Counter[str], set[tuple[int, str]]]:
        gathered = list(gather(buckets))
        counts = Counter(repeated=sum(repeats for _, repeats in gathered))
        sides = [[record[side] for record, _ in gathered] for side in range(len(self.languages))]
        block = tuple(
            SentencePieceTokenizer(model).encode(lines)
            for model, lines in zip(self.vocabulary_models, sides, strict=True)
        )
        if not self.filters:
            return block, counts, set()
        keys = [list(map(match_key, lines)) for lines in sides]
        reasons: dict[str, ArrayLike] = {}
        if not self.filters.keep_copies:
            reasons["copied"] = [one == other != "" for one, other in zip(*keys, strict=True)]
            reasons["wrong_script"] = np.any([*map(in_wrong_script, sides, self.languages)], 0)
        reasons |= self.filters.by_length(*(side.lengths for side in block))
        shared = np.array(
            [[key in self.held_out[side] for key in keys[side]] for side in (0, 1)], bool
        )
        if not self.filters.keep_overlap:
            reasons["in_dev_or_test"] = shared.any(0)
        kept = kept_pairs(reasons, counts)
        seen = {(side, keys[side][kept[at]]) for side, at in np.argwhere(shared[:, kept]).tolist()}
        return take_from_block(block, kept), counts, seen

    def blocks(
        self, buckets: Sequence[Path], name: str, counts: Counter[str], seen: set[tuple[int, str]]
    ) -> Iterator[Block]:
        """Adds to `counts` what was dropped, and to `seen` the held-out keys that were kept."""
        size = max(1, sum(path.stat().st_size for path in buckets))
        tasks = list(batched(buckets, max(1, len(buckets) * _TASK_BYTES // size)))
        with progress_bar(map_in_order(self, tasks), f"Writing {name}", len(tasks)) as results:
            for block, dropped, found in results:
                counts.update(dropped)
                seen |= found
                yield block
