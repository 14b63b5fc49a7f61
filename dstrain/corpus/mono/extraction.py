"""Streams the files of one language through the workers."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tqdm import tqdm

from dstrain.base.errors import UserError
from dstrain.base.languages import base_language, check_language, find_language
from dstrain.base.parallel import map_in_order, usable_cores
from dstrain.corpus.checks import check_text
from dstrain.corpus.lines import open_bytes
from dstrain.corpus.mono.batches import Batch, ExtractionCounts, Format
from dstrain.corpus.mono.readers import input_files, read_batches, recognise
from dstrain.corpus.mono.worker import sentences_of_batch

# Less than this is done before workers would have started.
MIN_BYTES_FOR_WORKERS = 1_000_000
# A dump's yield is checked at its end, and as soon as this many articles are read.
_ARTICLES_TO_CHECK = 50_000


def extract(
    path: str | Path,
    lang: str,
    *,
    workers: int | None = None,
    counts: ExtractionCounts | None = None,
    traditional: bool | None = None,
) -> Iterator[str]:
    """The sentences of a file or folder, in their order there. Adds to `counts` as it goes.

    Chinese takes the script that `lang` implies, unless `traditional` says which.
    """
    check_language(lang)
    if workers is not None and workers < 1:
        raise UserError(f"--workers must be 1 or more, not {workers}.")
    path, language = Path(path), base_language(lang)
    # Every file is recognised first, so that a wrong one is refused before hours of work.
    formats = {file: recognise(file, language) for file in input_files(path)}
    stored_bytes = sum(file.stat().st_size for file in formats)
    workers = 1 if stored_bytes < MIN_BYTES_FOR_WORKERS else workers or usable_cores()
    counts = counts or ExtractionCounts()
    counts.files += len(formats)
    found = ExtractionCounts()
    if traditional is None:
        traditional = find_language(lang).script == "Hant"
    read = partial(sentences_of_batch, traditional=traditional)
    batches = _batches(formats, lang, workers, stored_bytes)
    for sentences, batch_counts in map_in_order(read, batches, workers):
        if batch_counts.articles and not found.sentences:
            check_text(sentences, f"The text extracted from {path}", lang)
        counts.add(batch_counts)
        found.add(batch_counts)
        if found.articles >= _ARTICLES_TO_CHECK:
            _check_yield(path, found, lang)
        yield from sentences
    if not found.articles and set(formats.values()) != {Format.PLAIN}:
        raise UserError(
            f"{path} holds no articles ({found.other_pages} redirects or other pages, "
            f"{found.skipped_pages} huge or deeply nested pages). Give a pages-articles dump."
        )
    if not found.sentences:
        raise UserError(f"{path} holds no sentences. Check that it is text in '{language}'.")
    _check_yield(path, found, lang)


def _check_yield(path: Path, found: ExtractionCounts, lang: str) -> None:
    failed = found.articles_without_sentences + found.skipped_pages
    if 2 * failed > (total := found.articles + found.skipped_pages):
        raise UserError(
            f"{path}: {failed:,} of {total:,} articles yield no sentence. Check that it is a "
            f"pages-articles dump whose text is in '{lang}'."
        )


def _batches(formats: dict[Path, Format], lang: str, threads: int, total: int) -> Iterator[Batch]:
    finished, language = 0, base_language(lang)
    with tqdm(None, f"Reading {language}", total, unit="B", unit_scale=True, disable=None) as bar:
        for file, format in formats.items():
            with open_bytes(file) as stream:
                for batch in read_batches(file, stream, format, language, threads):
                    if format is Format.PLAIN and batch.first_record == 1:
                        check_text(list(map(str, batch.records)), file, lang)
                    # The descriptor counts stored bytes, where tell() counts decompressed ones.
                    bar.update(finished + os.lseek(stream.fileno(), 0, os.SEEK_CUR) - bar.n)
                    yield batch
            finished += file.stat().st_size
        bar.update(total - bar.n)
