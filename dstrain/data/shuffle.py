"""A global, seeded shuffle through files, which also brings repeated records together."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

# Two hex digits of a record's key choose its bucket, so memory holds a 256th of the text.
_BUCKETS = 256
_KEY_LENGTH = 32
_BUFFER_BYTES = 32 << 20
# `read_lines` replaces this character, so no sentence holds it.
_SIDE_SEPARATOR = "\x1e"

type Record = tuple[str, ...]


def scatter(records: Iterable[Record], folder: Path, seed: int, merge_repeats: bool) -> list[Path]:
    """Write records to bucket files which, gathered in turn, give a random order."""
    folder.mkdir(parents=True)
    paths = [folder / f"{bucket:02x}" for bucket in range(_BUCKETS)]
    seeded = hashlib.blake2b(b"%d:" % seed, digest_size=_KEY_LENGTH // 2)
    # Buffers, not open files: some systems allow a process only 256 of those.
    buffers: list[list[bytes]] = [[] for _ in paths]

    def flush() -> None:
        for path, buffer in zip(paths, buffers, strict=True):
            with path.open("ab") as stream:
                stream.writelines(buffer)
            buffer.clear()

    buffered = 0
    for number, record in enumerate(records):
        text = _SIDE_SEPARATOR.join(record).encode()
        hasher = seeded.copy()
        hasher.update(text if merge_repeats else b"%d" % number)
        key = hasher.digest()
        buffers[key[0]].append(b"%b%b\n" % (key.hex().encode(), text))
        buffered += len(text) + _KEY_LENGTH
        if buffered > _BUFFER_BYTES:
            flush()
            buffered = 0
    flush()
    return paths


def gather(buckets: Sequence[Path]) -> Iterator[tuple[Record, int]]:
    """Each record in shuffled order, with the number of its repeats."""
    for bucket in buckets:
        with bucket.open("rb") as stream:
            lines = sorted(stream)
        for line, copies in groupby(lines):
            record = tuple(line[_KEY_LENGTH:-1].decode().split(_SIDE_SEPARATOR))
            yield record, len(list(copies)) - 1
