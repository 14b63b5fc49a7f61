"""`dstrain translate` and `dstrain score-pairs`: a stream of lines in, results out in order."""

import math
import queue
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, open_output
from dstrain.base.messages import log, progress_bar
from dstrain.corpus.lines import decode_lines, open_bytes, read_lines
from dstrain.decoding.translator import Translator
from dstrain.runtime.devices import keep_freed_memory

# Lines sorted by length together. More waste less padding but delay the first output.
_WINDOW_LINES = 2048


def translate(
    run: Paths,
    *,
    src: str | None = None,
    tgt: str | None = None,
    input: str | Path | None = None,
    output: str | Path | None = None,
    nbest: int | None = None,
    trace: bool = False,
    rerank: str | Path | None = None,
    terms: str | Path | Mapping[str, str] | None = None,
    device: str | None = None,
    precision: str = "fp32",
    **search_options: Any,
) -> None:
    """From `input` or stdin to `output` or stdout. An output file appears only when whole.

    Several runs form an ensemble. Other options are those of `SearchOptions`.
    """
    if input and output and Path(input).resolve() == Path(output).resolve():
        raise UserError(f"--output would replace the input {input}. Give it another name.")
    arrived: queue.Queue[str | Exception | None] = queue.Queue(_WINDOW_LINES)
    threading.Thread(target=_read_ahead, args=(input, arrived), daemon=True).start()
    keep_freed_memory()
    translator = Translator.load(
        run, device, precision=precision, rerank=rerank, src=src, tgt=tgt, terms=terms
    )
    # Check the options and the direction before any input is awaited.
    search = translator.options(nbest, **search_options)
    translator.translate([])
    if trace:
        translator.trace("")
    options, done = asdict(search), 0
    hidden = None if output or not sys.stdout.isatty() else True
    with (
        open_output(Path(output)) if output else nullcontext(sys.stdout.buffer) as stream,
        progress_bar(desc="Translating", unit=" lines", disable=hidden) as bar,
    ):
        for window in _windows(arrived):
            for sentence in window if trace else []:
                log.info("\n".join([sentence, *translator.trace(sentence, **options)]))
            if nbest:
                lines = [
                    f"{number}\t{score:.6f}\t{text}"
                    for number, found in enumerate(
                        translator.nbest(window, nbest, **options), done + 1
                    )
                    for text, score in found
                ]
            else:
                lines = translator.translate(window, **options)
            stream.write("".join(f"{line}\n" for line in lines).encode())
            stream.flush()
            done += len(window)
            bar.update(len(window))


def score_pairs(
    run: Paths,
    *,
    source: str | Path,
    target: str | Path,
    src: str | None = None,
    tgt: str | None = None,
    length_penalty: float = 1.0,
    device: str | None = None,
    precision: str = "fp32",
) -> list[float]:
    """What beam search would score each line of `target` as a translation of that of `source`."""
    # Read whole, since either may be a pipe, and no score should appear if they do not match.
    sources, targets = list(read_lines(Path(source))), list(read_lines(Path(target)))
    if len(sources) != len(targets):
        raise UserError(
            f"{source} has {len(sources)} lines but {target} has {len(targets)}. "
            "Each source needs one translation."
        )
    keep_freed_memory()
    translator, scores = Translator.load(run, device, precision=precision, src=src, tgt=tgt), []
    for first in range(0, max(len(sources), 1), _WINDOW_LINES):
        window = slice(first, first + _WINDOW_LINES)
        scores += translator.score(sources[window], targets[window], length_penalty)
    for number, score in enumerate(scores, 1):
        if math.isnan(score):
            raise UserError(
                f"{source}, line {number}: the pair is longer than the model's "
                "model.max_positions. Split it into sentences."
            )
    return scores


def _read_ahead(input: str | Path | None, arrived: queue.Queue[str | Exception | None]) -> None:
    try:
        # A reader of its own: a thread blocked in sys.stdin would abort Python at exit.
        with (
            open_bytes(Path(input))
            if input
            else open(sys.stdin.fileno(), "rb", closefd=False) as stream
        ):
            for line in decode_lines(stream, str(input or "stdin")):
                arrived.put(line)
        arrived.put(None)
    except Exception as error:
        arrived.put(error)


def _windows(arrived: queue.Queue[str | Exception | None]) -> Iterator[list[str]]:
    """Whatever lines have arrived, so files are batched and typed lines answered."""
    window: list[str] = []
    while isinstance(item := arrived.get(), str):
        window.append(item)
        if arrived.empty() or len(window) == _WINDOW_LINES:
            yield window
            window = []
    if window:
        yield window
    if item is not None:
        raise item
