"""Locks, writes that a crash or a full disk cannot leave half done, and versioned JSON."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filelock

from dstrain.base.errors import DamagedError, UserError, end_process

LOCK_NAME = ".lock"
# Without flock, a holder that was killed on another machine is waited for this long.
_LEASE_SECONDS, _HEARTBEAT_SECONDS = 60.0, 1.0

type Paths = str | Path | Sequence[str | Path]


def as_list(paths: Paths | None) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths or [])


def lock(path: Path) -> filelock.BaseFileLock:
    """A lock that the death of its holder frees, on file systems with `flock` and without."""
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # ENOSYS on Lustre, 524 on Cray's DVS, ENOLCK on NFS.
            return filelock.SoftFileLease(
                path,
                lease_duration=_LEASE_SECONDS,
                heartbeat_interval=_HEARTBEAT_SECONDS,
                on_compromise=_end_if_taken_over,
            )
    return filelock.FileLock(path)


def _end_if_taken_over(loss: "filelock.LeaseCompromise") -> None:
    """As after a long suspension: two writers would ruin each other's files."""
    if loss.reason != "refresh-failed" and (folder := Path(loss.lock_file).parent).exists():
        end_process(f"Another job has taken over {folder}.")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and hold it against other jobs."""
    folder.mkdir(parents=True, exist_ok=True)
    path, heartbeats = folder / LOCK_NAME, set()
    held = lock(path)

    def holder_lives() -> bool:
        with suppress(FileNotFoundError):
            heartbeats.add(path.stat().st_mtime_ns)
        return len(heartbeats) > 1 or not isinstance(held, filelock.SoftFileLease)

    try:
        holding = held.acquire(2 * _LEASE_SECONDS, cancel_check=holder_lives)
    except filelock.Timeout as error:
        raise UserError(
            f"Another job is using {folder}. Wait for it, or give --out another folder."
        ) from error
    with holding:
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
        with suppress(FileNotFoundError):
            staging.chmod(path.stat().st_mode)
        staging.replace(path)
    finally:
        remove(staging)


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """A file appears only when whole. A pipe, or a file that the shell has opened, is added to."""
    with ExitStack() as stack:
        if path.exists() and (not path.is_file() or _is_open_for_writing(path)):
            yield stack.enter_context(path.open("ab"))
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        staging = stack.enter_context(staged(path.resolve()))
        # Private text must not be readable while it is written either.
        staging.touch(path.stat().st_mode | 0o600 if path.exists() else 0o666)
        yield stack.enter_context(staging.open("wb"))


def _is_open_for_writing(path: Path) -> bool:
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            is_written = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if is_written and os.path.samestat(os.fstat(descriptor), path.stat()):
                return True
    return False


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with staged(path) as staging:
        staging.write_text(json.dumps(content, indent=indent) + "\n")


@contextmanager
def refusing_damage(name: str | Path) -> Iterator[None]:
    """Around the parsing of a file that dstrain wrote."""
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(
            f"{name} is damaged, or dstrain did not write it. Restore it."
        ) from error


def parse_versioned(text: bytes, name: str, newest_format: int) -> dict[str, Any]:
    """A JSON object that dstrain wrote, refused if it is damaged or from a later release."""
    with refusing_damage(name):
        content: dict[str, Any] = json.loads(text)
        is_later = content["format"] > newest_format
    if is_later:
        raise UserError(
            f"{name} has format {content['format']}; this dstrain reads up to {newest_format}. "
            "Upgrade dstrain."
        )
    return content


def read_versioned(path: Path, newest_format: int) -> dict[str, Any]:
    return parse_versioned(path.read_bytes(), str(path), newest_format)


def digest(content: Any, length: int = 12) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            total = zlib.crc32(chunk, total)
    return total
