"""Streams the files of one language through the workers."""

from collections.abc import Iterator
from pathlib import Path

from dstrain.corpus.mono.batches import Batch, ExtractionCounts, Format
from dstrain.corpus.mono.files import input_files
from dstrain.corpus.mono.readers import read_batches, recognise
from dstrain.corpus.mono.worker import sentences_of_batch
from dstrain.errors import UserError
from dstrain.languages import base_language, check_language
from dstrain.parallel import map_in_order, usable_cores

# Less than this is done before workers would have started.
MIN_BYTES_FOR_WORKERS = 1_000_000


def extract_sentences(
    path: str | Path,
    lang: str,
    *,
    workers: int | None = None,
    counts: ExtractionCounts | None = None,
) -> Iterator[str]:
    """The sentences of a file or folder, in their order there. Adds to `counts` as it goes."""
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
    batches = _batches_with_progress_bar(formats, language, workers)
    for sentences, batch_counts in map_in_order(sentences_of_batch, batches, workers):
        counts.add(batch_counts)
        found.add(batch_counts)
        yield from sentences
    if not found.articles and set(formats.values()) != {Format.PLAIN}:
        raise UserError(
            f"{path} holds no articles ({found.other_pages} redirects or other pages, "
            f"{found.skipped_pages} huge or deeply nested pages). Give a pages-articles dump."
        )
    if not found.sentences:
        raise UserError(f"{path} holds no sentences. Check that it is text in '{language}'.")


def _batches_with_progress_bar(
    formats: dict[Path, Format], language: str, threads: int
) -> Iterator[Batch]:
    from tqdm import tqdm

    total = sum(file.stat().st_size for file in formats)
    finished = 0
    with tqdm(
        desc=f"Reading {language}", total=total, unit="B", unit_scale=True, disable=None
    ) as bar:
        for file, format in formats.items():
            for batch, position in read_batches(file, format, language, threads):
                bar.update(finished + position - bar.n)
                yield batch
            finished += file.stat().st_size
        bar.update(total - bar.n)
