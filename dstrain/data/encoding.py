"""From shuffled bucket files to blocks of tokens, on all cores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dstrain.corpus.matching import match_key
from dstrain.data.filters import Filters
from dstrain.data.sentences import Block, take_from_block
from dstrain.data.shuffle import gather
from dstrain.data.vocabulary import Vocabulary
from dstrain.parallel import map_in_order

# Text per task: enough to outweigh sending the vocabulary along.
_TASK_BYTES = 4 << 20


@dataclass(frozen=True)
class Encoder:
    """Tokenises some buckets in a worker. `watched` holds, per side, keys to look out for."""

    vocabulary_models: Sequence[bytes]
    filters: Filters | None
    watched: Sequence[frozenset[str]]

    def __call__(self, buckets: Sequence[Path]) -> tuple[Block, Counter[str], set[tuple[int, str]]]:
        gathered = list(gather(buckets))
        counts = Counter(repeated=sum(repeats for _, repeats in gathered))
        block = tuple(
            Vocabulary(model).encode([record[side] for record, _ in gathered])
            for side, model in enumerate(self.vocabulary_models)
        )
        is_kept = np.ones(len(gathered), bool)
        if self.filters:
            for reason, is_dropped in self.filters.by_length(
                *(side.lengths for side in block)
            ).items():
                counts[reason] = int(is_dropped.sum())
                is_kept &= ~is_dropped
        kept = np.flatnonzero(is_kept)
        seen = {
            (side, key)
            for side, keys in enumerate(self.watched)
            for index in kept.tolist()
            if (key := match_key(gathered[index][0][side])) in keys
        }
        return take_from_block(block, kept), counts, seen


def encode_buckets(
    buckets: Sequence[Path],
    encoder: Encoder,
    counts: Counter[str],
    seen: set[tuple[int, str]],
    name: str,
) -> Iterator[Block]:
    """Adds to `counts` what was dropped, and to `seen` the watched keys that were kept."""
    per_task = max(
        1, len(buckets) * _TASK_BYTES // max(1, sum(path.stat().st_size for path in buckets))
    )
    tasks = [buckets[first : first + per_task] for first in range(0, len(buckets), per_task)]
    results = map_in_order(encoder, tasks)
    for block, dropped, found in tqdm(
        results, f"Writing {name}", len(tasks), leave=False, disable=None
    ):
        counts.update(dropped)
        seen |= found
        yield block
