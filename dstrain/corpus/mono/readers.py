"""Recognises a file's format by its content, and reads it as batches."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from dstrain.base.errors import UserError
from dstrain.corpus.lines import decode_lines, open_bytes
from dstrain.corpus.mono.batches import Batch, Format, batched
from dstrain.corpus.mono.bzip_streams import BLOCK_BYTES, decompressed_blocks
from dstrain.corpus.mono.declarations import check_declared_language, language_of_url
from dstrain.corpus.mono.xml_dump import check_dump_language, page_batches

_HEAD_BYTES = 4096
_PARQUET_ROWS = 64
_SIGNATURES = {
    Format.PARQUET: re.compile(rb"PAR1[\x00-\x1f]"),
    Format.XML: re.compile(rb"(<\?xml[^>]*>\s*)?<mediawiki\b"),
    Format.DOC_BLOCKS: re.compile(rb"<doc\s+\w+="),
    Format.JSON_LINES: re.compile(rb'\{\s*"\w+"\s*:'),
}
_WRAPPED_DUMP = re.compile(
    rb"(?:[^\n]*\n){0,3}[\[\s]*(?:%b)" % b"|".join(start.pattern for start in _SIGNATURES.values())
)
_COMPRESSED = re.compile(
    rb"BZh[1-9]1AY&SY|\x1f\x8b|\xfd7zXZ|PK\x03\x04|7z\xbc\xaf|\x28\xb5\x2f\xfd"
)

# A batch, and how many of the file's stored bytes have been read by then.
Progress = tuple[Batch, int]


def recognise(path: Path, language: str) -> Format:
    """Also refuses a dump whose first bytes declare another language."""
    with open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    format = next((name for name, start in _SIGNATURES.items() if start.match(head)), Format.PLAIN)
    if format is Format.XML:
        check_dump_language(path, head, language)
    elif _COMPRESSED.match(head):
        raise UserError(
            f"{path} is compressed. Unpack it, or end its name in .bz2, .gz or .xz to match."
        )
    elif head.startswith((b"<?xml", b"<feed>")):
        raise UserError(f"{path} is XML, but not a MediaWiki export. Give a pages-articles dump.")
    elif format is Format.PLAIN and _WRAPPED_DUMP.match(head):
        raise UserError(
            f"{path}, line 1: something comes before the dump, such as a comment or an array's [. "
            "Remove it; JSON needs one object a line."
        )
    return format


def read_batches(path: Path, format: Format, language: str, threads: int) -> Iterator[Progress]:
    with open_bytes(path) as stream:
        if format is Format.PARQUET:
            yield from _parquet_batches(path, stream, language)
        elif format is Format.XML and path.suffix.lower() == ".bz2":
            with path.open("rb") as compressed:
                blocks = decompressed_blocks(compressed, threads)
                yield from _with_position(page_batches(path, blocks, language), compressed)
        elif format is Format.XML:
            blocks = iter(partial(stream.read, BLOCK_BYTES), b"")
            yield from _with_position(page_batches(path, blocks, language), stream)
        else:
            records = decode_lines(stream, str(path))
            if format is Format.DOC_BLOCKS:
                records = _doc_bodies(path, records, language)
            yield from _with_position(batched(path, format, language, records), stream)


def _with_position(batches: Iterable[Batch], stream: IO[bytes]) -> Iterator[Progress]:
    for batch in batches:
        # The descriptor's offset counts stored bytes, where tell() counts decompressed ones.
        yield batch, os.lseek(stream.fileno(), 0, os.SEEK_CUR)


def _doc_bodies(path: Path, lines: Iterable[str], language: str) -> Iterator[str]:
    body: list[str] | None = None
    for number, line in enumerate(lines, 1):
        if body is None:
            if line.startswith("<doc "):
                check_declared_language(path, language_of_url(line), language)
                body = []
            elif line.strip():
                raise UserError(
                    f"{path}, line {number}: text outside a <doc> block. "
                    "Give WikiExtractor's output unchanged."
                )
        elif line.strip() == "</doc>":
            yield "\n".join(body[1:] if _starts_with_title(body) else body)
            body = None
        else:
            body.append(line)
    if body is not None:
        raise UserError(f"{path} is cut short: </doc> is missing. Copy or extract it again.")


def _starts_with_title(body: list[str]) -> bool:
    return len(body) > 1 and not body[1].strip()


def _parquet_batches(path: Path, stream: IO[bytes], language: str) -> Iterator[Progress]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False)
        names = table.schema_arrow.names
        if "text" not in names:
            raise UserError(
                f"{path} has no 'text' column, only {', '.join(names)}. "
                "Put each article in a column named 'text'."
            )
        columns = [name for name in ("text", "url") if name in names]

        def texts() -> Iterator[str]:
            for rows in table.iter_batches(_PARQUET_ROWS, columns=columns, use_threads=False):
                for row in rows.to_pylist():
                    check_declared_language(path, language_of_url(row.get("url") or ""), language)
                    if not isinstance(row["text"], str | None):
                        raise UserError(f"{path}: the 'text' column must hold strings.")
                    yield row["text"] or ""

        bytes_per_row = path.stat().st_size / max(table.metadata.num_rows, 1)
        for batch in batched(path, Format.PARQUET, language, texts()):
            yield batch, int(bytes_per_row * (batch.first_record - 1 + len(batch.records)))
    except pyarrow.ArrowException as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Copy or download it again."
        ) from error
