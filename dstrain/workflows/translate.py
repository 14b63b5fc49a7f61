"""`dstrain translate`: a stream of lines in, a line out for each."""

import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from tqdm import tqdm

from dstrain.corpus.lines import decode_lines, read_lines
from dstrain.decoding.translator import DEFAULT_BEAM, Translator
from dstrain.errors import UserError
from dstrain.files import staged
from dstrain.hardware import keep_freed_memory

# Lines sorted by length together. More waste less padding but delay the first output.
_WINDOW_LINES = 2048


def translate(
    run: str | Path,
    *,
    input: str | Path | None = None,
    output: str | Path | None = None,
    beam: int = DEFAULT_BEAM,
    batch_size: int | None = None,
    device: str | None = None,
) -> None:
    """From `input` or stdin to `output` or stdout. An output file appears only when whole."""
    if input and output and Path(input).resolve() == Path(output).resolve():
        raise UserError(f"--output would replace the input {input}. Give it another name.")
    windows = _ReadAhead(read_lines(Path(input)) if input else _read_stdin())
    keep_freed_memory()
    translator = Translator.load(run, device)
    translator.translate([], beam, batch_size)  # Checks the options before any input is awaited.
    with ExitStack() as stack:
        stream = _open_output(Path(output), stack) if output else sys.stdout.buffer
        hidden = None if output or not sys.stdout.isatty() else True
        bar = stack.enter_context(
            tqdm(desc="Translating", unit=" lines", leave=False, disable=hidden)
        )
        for window in windows:
            stream.write(
                "".join(
                    f"{line}\n" for line in translator.translate(window, beam, batch_size)
                ).encode()
            )
            stream.flush()
            bar.update(len(window))


def _read_stdin() -> Iterator[str]:
    # A reader of its own: a thread blocked in sys.stdin would abort Python at exit.
    with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
        yield from decode_lines(stream, "stdin")


def _open_output(path: Path, stack: ExitStack) -> IO[bytes]:
    if path.is_file() or not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path = stack.enter_context(staged(path.resolve()))
    return stack.enter_context(path.open("wb"))


class _ReadAhead:
    """Yields whatever lines have arrived, so files are batched and typed lines answered."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._queue: queue.Queue[str | Exception | None] = queue.Queue(_WINDOW_LINES)
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                self._queue.put(line)
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)

    def __iter__(self) -> Iterator[list[str]]:
        window: list[str] = []
        while isinstance(item := self._queue.get(), str):
            window.append(item)
            if self._queue.empty() or len(window) == _WINDOW_LINES:
                yield window
                window = []
        if window:
            yield window
        if item is not None:
            raise item
