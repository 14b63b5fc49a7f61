"""One machine at a time writes to an SQLite store, whose locks a shared file system may drop."""

import fcntl
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from dstrain.base.errors import UserError

# A writer that was killed holds the store for this long.
_LEASE_SECONDS = 60


class Lease:
    def __init__(self, database: Path) -> None:
        self._link, self._host = Path(f"{database}.host"), socket.gethostname()
        self._writers: TextIO | None = None

    def renew(self) -> None:
        if self._writers is None:
            self._link.parent.mkdir(parents=True, exist_ok=True)
            # The writers of one machine share the lease, and this lock tells the last of them.
            self._writers = Path(f"{self._link}.{self._host}.lock").open("a+")  # noqa: SIM115
            # Without flock none can tell, and the lease is left to run out.
            with suppress(OSError):
                fcntl.flock(self._writers, fcntl.LOCK_SH)
        with suppress(FileNotFoundError):
            if time.time() - self._link.lstat().st_mtime > _LEASE_SECONDS:
                self._link.unlink()
        # Creating a link is atomic even on NFS.
        with suppress(FileExistsError):
            self._link.symlink_to(self._host)
        if (holder := os.readlink(self._link)) != self._host:
            raise UserError(
                f"{holder} is writing to the database, or was killed in the last minute; "
                "use a server to share it"
            )
        os.utime(self._link, follow_symlinks=False)

    def release(self) -> None:
        if self._writers is None:
            return
        with self._writers, suppress(OSError):
            fcntl.flock(self._writers, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.readlink(self._link) == self._host:
                self._link.unlink()
