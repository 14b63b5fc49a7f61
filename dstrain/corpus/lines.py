"""The one place where files become lines of text."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from dstrain.errors import UserError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
MAX_LINE_BYTES = 16 << 20

# Everything that some tool takes for an end. Only LF ends a line here, so sides stay aligned.
_LINE_BREAKS = re.compile("[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def as_one_line(text: str) -> str:
    return _LINE_BREAKS.sub(" ", text)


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


def decode_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """UTF-8 lines without their line end or byte-order mark; blank lines included."""
    number = 0
    while raw := stream.readline(MAX_LINE_BYTES + 1):
        number += 1
        if number == 1 and raw.endswith(b"\r") and b"\r" in raw.rstrip(b"\r"):
            raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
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
                f"{name}, line {number}: not UTF-8 text. Convert the file, for example with "
                "`iconv -f ITS_ENCODING -t UTF-8`."
            )
        yield as_one_line(line.rstrip("\r\n").removeprefix("\ufeff"))
