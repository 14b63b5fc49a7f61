"""Blocks of sentences as samples of webdataset tar shards."""

import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dstrain.data.manifest import BlockEntry, ShardEntry, SplitEntry
from dstrain.data.sentences import Block, Sentences, join_blocks, slice_block

BLOCK_SENTENCES = 1000
SHARD_BLOCKS = 256


def write_split(
    folder: Path, split: str, languages: list[str], parts: Iterable[Block]
) -> SplitEntry:
    """Cut `parts`, of any sizes, into blocks and write them in order."""
    from webdataset import TarWriter  # It imports torch, which most users of this module avoid.

    zeros = [0] * len(languages)
    entry = SplitEntry(
        languages=languages, sentences=0, tokens=zeros, longest=zeros, shards=[], blocks=[]
    )
    blocks, occurring = _even_blocks(parts), list(zeros)
    for first in blocks:
        path = folder / f"{split}-{len(entry.shards):05d}.tar"
        content = io.BytesIO()
        spans: list[tuple[int, int, int]] = []
        # A fixed time makes the same corpus the same bytes.
        with TarWriter(content, encoder=False, mtime=0) as writer:
            for block in chain([first], islice(blocks, SHARD_BLOCKS - 1)):
                start = writer.tarstream.offset
                writer.write(_as_sample(block, f"{len(entry.blocks) + len(spans):08d}"))
                spans.append((start, writer.tarstream.offset - start, len(block[0])))
                for side, sentences in enumerate(block):
                    entry.tokens[side] += len(sentences.tokens)
                    entry.longest[side] = max(entry.longest[side], int(sentences.lengths.max()))
                    bits = np.packbits(np.bincount(sentences.tokens) > 0, bitorder="little")
                    occurring[side] |= int.from_bytes(bits.tobytes(), "little")
        shard = content.getbuffer()
        for start, size, count in spans:
            crc32 = zlib.crc32(shard[start : start + size])
            entry.blocks.append(BlockEntry(len(entry.shards), start, size, count, crc32))
            entry.sentences += count
        entry.shards.append(ShardEntry(name=path.name, size=path.write_bytes(shard)))
    entry.pieces = [f"{bits:x}" for bits in occurring]
    return entry


def occurring_pieces(entry: SplitEntry, side: int, vocabulary_size: int) -> np.ndarray:
    """For each piece, whether that side of the split may have it."""
    if not entry.pieces:
        return np.ones(vocabulary_size, bool)
    bits = int(entry.pieces[side], 16).to_bytes(-(-vocabulary_size // 8), "little")
    return (
        np.unpackbits(np.frombuffer(bits, np.uint8), count=vocabulary_size, bitorder="little") > 0
    )


def parse_block(sample_bytes: bytes, sides: int) -> Block:
    """The block in a shard's byte range, which is itself a tar stream of one sample."""
    from webdataset.tariterators import group_by_keys, tar_file_expander

    (sample,) = group_by_keys(tar_file_expander([{"url": "", "stream": io.BytesIO(sample_bytes)}]))

    def array(name: str, dtype: type) -> np.ndarray:
        return np.load(io.BytesIO(sample[name]), allow_pickle=False).astype(dtype)

    return tuple(
        Sentences(array(f"tokens{side}.npy", np.int32), array(f"lengths{side}.npy", np.int64))
        for side in range(sides)
    )


def _as_sample(block: Block, key: str) -> dict[str, str | bytes]:
    sample: dict[str, str | bytes] = {"__key__": key}
    for side, sentences in enumerate(block):
        for name, values in (("tokens", sentences.tokens), ("lengths", sentences.lengths)):
            content = io.BytesIO()
            np.save(content, values.astype("<u2" if values.max(initial=0) < 1 << 16 else "<u4"))
            sample[f"{name}{side}.npy"] = content.getvalue()
    return sample


def _even_blocks(parts: Iterable[Block]) -> Iterator[Block]:
    rest: Block | None = None
    for part in parts:
        rest = part if rest is None else join_blocks([rest, part])
        count = len(rest[0])
        whole = count - count % BLOCK_SENTENCES
        for start in range(0, whole, BLOCK_SENTENCES):
            yield slice_block(rest, start, start + BLOCK_SENTENCES)
        rest = slice_block(rest, whole, count)
    if rest is not None and len(rest[0]):
        yield rest
