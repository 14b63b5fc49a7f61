"""Writes that a crash or a full disk cannot leave half done, and versioned JSON."""

import fcntl
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dstrain.errors import DamagedError, UserError

LOCK_NAME = ".lock"

Paths = str | Path | Sequence[str | Path]


def as_list(paths: Paths | None) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths or [])


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and hold it against other jobs. The system frees it if this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK_NAME).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(
                f"Another job is using {folder}. Wait for it, or give --out another folder."
            ) from error
        yield


def place_of(folder: Path) -> dict[str, Any]:
    return {"path": str(folder.resolve()), "inode": folder.stat().st_ino}


def is_copy(folder: Path, place: dict[str, Any]) -> bool:
    """A folder that is moved within its file system keeps its inode."""
    return not place.items() & place_of(folder).items()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def staging_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only if the block ends well."""
    staging = staging_path(path)
    remove(staging)
    try:
        yield staging
        sync(staging)
        staging.replace(path)
    finally:
        remove(staging)


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with staged(path) as staging:
        staging.write_text(json.dumps(content, indent=indent) + "\n")


def parse_versioned(text: bytes, name: str, newest_format: int) -> dict[str, Any]:
    """A JSON object that dstrain wrote, refused if it is damaged or from a later release."""
    try:
        content: dict[str, Any] = json.loads(text)
        is_later = content["format"] > newest_format
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(
            f"{name} is damaged, or dstrain did not write it. Restore it."
        ) from error
    if is_later:
        raise UserError(
            f"{name} has format {content['format']}; this dstrain reads up to {newest_format}. "
            "Upgrade dstrain."
        )
    return content


def read_versioned(path: Path, newest_format: int) -> dict[str, Any]:
    return parse_versioned(path.read_bytes(), str(path), newest_format)


def digest(content: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            total = zlib.crc32(chunk, total)
    return total
