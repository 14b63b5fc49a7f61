"""The one place where files become lines of text."""

import bz2
import gzip
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from dstrain.base.errors import UserError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
MAX_LINE_BYTES = 16 << 20

# Everything that some tool takes for an end. So that sides stay aligned, only LF ends a line
# here, and CR in a file that has more of those.
_LINE_BREAKS = re.compile("[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def as_one_line(text: str) -> str:
    return _LINE_BREAKS.sub(" ", text)


def parsed_json(text: str) -> Any:
    """None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a plain or compressed file; a failure to open or read it names the file."""
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as stream:
            yield stream
    except EOFError as error:
        raise UserError(f"{path} is cut short. Copy or download it again.") from error
    except (OSError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {reason}. Check the file and its name.") from error


def read_lines(path: Path) -> Iterator[str]:
    with open_bytes(path) as stream:
        yield from decode_lines(stream, str(path))


def _raw_lines(stream: IO[bytes]) -> Iterator[bytes]:
    lines = iter(partial(stream.readline, MAX_LINE_BYTES + 1), b"")
    head = list(islice(lines, 1))
    # Only then is it worth waiting for more, which a pipe may be slow to give.
    if head and b"\r" in head[0].rstrip(b"\r\n"):
        head += islice(lines, 100 if head[0].endswith(b"\n") else 0)
    start = b"".join(head)
    if len(re.findall(rb"\r[^\r\n]", start)) <= start.count(b"\n"):
        yield from chain(head, lines)
        return
    rest = b""
    for chunk in chain(head, lines):
        *whole, rest = (rest + chunk).splitlines(keepends=True)
        yield from whole
        if len(rest) > MAX_LINE_BYTES:
            break
    yield rest


def decode_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """UTF-8 lines without their line end or byte-order mark; blank lines included."""
    for number, raw in enumerate(_raw_lines(stream), 1):
        if len(raw) > MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {number}: longer than {MAX_LINE_BYTES >> 20} MiB. "
                "Put one sentence on each line."
            )
        try:
            line = raw.decode()
        except UnicodeDecodeError as error:
            if error.reason == "unexpected end of data" and number > 1:
                raise UserError(f"{name} is cut short. Copy or download it again.") from error
            line = "\0"
        # UTF-16 without a byte-order mark can decode as UTF-8, but then holds NULs.
        if "\0" in line:
            raise UserError(
                f"{name}, line {number}: not UTF-8 text, or holds a NUL. Convert the file, for "
                "example with `iconv -f ITS_ENCODING -t UTF-8`."
            )
        yield as_one_line(line.rstrip("\r\n").removeprefix("\ufeff"))
