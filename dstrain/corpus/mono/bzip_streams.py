"""Decompression of a multistream bzip2 file on several cores."""

import bz2
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from dstrain.base.parallel import map_ahead

BLOCK_BYTES = 1 << 19
# Wikipedia's streams of 100 pages stay below this; a longer one is not held in memory.
MAX_STREAM_BYTES = 4 << 20

# A stream header and its first block header: ten bytes, too many to occur by chance.
_STREAM_START = re.compile(rb"BZh[1-9]1AY&SY")


def decompressed_blocks(descriptor: int, threads: int) -> Iterator[bytes]:
    """The file's content in order. Threads are enough, because bz2 releases the GIL."""
    with open(descriptor, "rb", closefd=False) as compressed, ThreadPoolExecutor(threads) as pool:
        yield from map_ahead(pool, _decompress, _short_streams(compressed), threads)
        if compressed.peek(1):
            with bz2.open(compressed) as rest:
                yield from iter(lambda: rest.read(BLOCK_BYTES), b"")


def _short_streams(compressed: IO[bytes]) -> Iterator[bytes]:
    """Stops at the first long stream, leaving the file positioned at its start."""
    held = b""
    while block := compressed.read(BLOCK_BYTES):
        held += block
        start = 0
        for match in _STREAM_START.finditer(held, 1):
            yield held[start : match.start()]
            start = match.start()
        held = held[start:]
        if len(held) > MAX_STREAM_BYTES:
            compressed.seek(-len(held), 1)
            return
    if held:
        yield held


def _decompress(data: bytes) -> bytes:
    # bz2.decompress would silently ignore a following stream whose header is damaged.
    content = b""
    while data:
        decompressor = bz2.BZ2Decompressor()
        content += decompressor.decompress(data)
        if not decompressor.eof:
            raise EOFError
        data = decompressor.unused_data
    return content
