"""Finds files, recognises their format by their content, and reads them as batches."""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from dstrain.base.errors import UserError
from dstrain.corpus.lines import decode_lines, open_bytes
from dstrain.corpus.mono.batches import Batch, Format, check_declared_language, language_of_url
from dstrain.corpus.mono.bzip_streams import BLOCK_BYTES, decompressed_blocks
from dstrain.corpus.mono.xml_dump import pages

BATCH_BYTES, BATCH_CHARACTERS = 400_000, 200_000
_HEAD_BYTES = 4096
_PARQUET_ROWS = 64
# What lies beside the text in a folder of downloads.
_COMPANION = re.compile(
    r"multistream-index|^(md5|sha\d+)sums|-(md5|sha\d+)sums|\.(md5|sha\d+|torrent)$|-rss\.xml$"
    r"|^(readme|licen[cs]e)(\.\w+)?$|^(_success|dumpstatus\.json|dataset_infos?\.json|thumbs\.db)$",
    re.IGNORECASE,
)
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
_DECLARED_LANGUAGE = re.compile(rb'<mediawiki[^>]*xml:lang="([\w-]+)"')


def recognise(path: Path, language: str) -> Format:
    """Also refuses a dump whose first bytes declare another language."""
    with open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    format = next((name for name, start in _SIGNATURES.items() if start.match(head)), Format.PLAIN)
    if format is Format.XML:
        if declared := _DECLARED_LANGUAGE.search(head):
            check_declared_language(path, declared[1].decode(), language)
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


def read_batches(
    path: Path, stream: IO[bytes], format: Format, language: str, threads: int
) -> Iterator[Batch]:
    records: Iterator[str | bytes]
    if format is Format.XML and path.suffix.lower() == ".bz2":
        records = pages(path, decompressed_blocks(stream.fileno(), threads))
    elif format is Format.XML:
        records = pages(path, iter(partial(stream.read, BLOCK_BYTES), b""))
    elif format is Format.PARQUET:
        records = _parquet_texts(path, stream, language)
    elif format is Format.DOC_BLOCKS:
        records = _doc_bodies(path, decode_lines(stream, str(path)), language)
    else:
        records = decode_lines(stream, str(path))
    group: list[str | bytes] = []
    size, first_record = 0, 1
    for record in records:
        group.append(record)
        size += len(record) + 1
        if size >= (BATCH_BYTES if format is Format.XML else BATCH_CHARACTERS):
            yield Batch(path, format, language, group, first_record)
            group, size, first_record = [], 0, first_record + len(group)
    if group:
        yield Batch(path, format, language, group, first_record)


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
            starts_with_title = len(body) > 1 and not body[1].strip()
            yield "\n".join(body[1:] if starts_with_title else body)
            body = None
        else:
            body.append(line)
    if body is not None:
        raise UserError(f"{path} is cut short: </doc> is missing. Copy or extract it again.")


def _parquet_texts(path: Path, stream: IO[bytes], language: str) -> Iterator[str]:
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
        for rows in table.iter_batches(_PARQUET_ROWS, columns=columns, use_threads=False):
            for row in rows.to_pylist():
                check_declared_language(path, language_of_url(row.get("url") or ""), language)
                if not isinstance(row["text"], str | None):
                    raise UserError(f"{path}: the 'text' column must hold strings.")
                yield row["text"] or ""
    except pyarrow.ArrowException as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Copy or download it again."
        ) from error


def input_files(path: Path) -> list[Path]:
    """The file itself, or a folder's files at any depth, with part 2 before part 10."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Give a dump, a text file or a folder of them.")
    files = [
        file
        for file in path.rglob("*")
        if not file.is_dir()
        and not _COMPANION.search(file.name)
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise UserError(f"{path} holds no dump or text file. Give a folder that does.")
    return sorted(files, key=lambda file: (_numbers_by_value(file.as_posix()), file))


def _numbers_by_value(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
