"""Reading files and byte ranges from a folder or an HTTP server."""

import os
import re
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import quote, urlsplit

from dstrain.base.errors import UserError
from dstrain.base.variables import DATA_URLS

if TYPE_CHECKING:
    from requests import Response

# All attempts together must end before the watchdog takes the rank for a hung one.
_TIMEOUT_SECONDS, _PAUSES = 30, (0, 0, 0.5, 1, 2, 4)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class FolderStorage:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.location = str(folder.absolute())

    def describe(self, name: str) -> str:
        return str(self._folder / name)

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        with (self._folder / name).open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)

    def size(self, name: str) -> int | None:
        return (self._folder / name).stat().st_size


class HttpStorage:
    def __init__(self, url: str) -> None:
        import requests

        self.location = without_secrets(url)
        if url.rstrip("/") == self.location:
            known = os.environ.get(DATA_URLS, "").splitlines()
            url = next((each for each in known if without_secrets(each) == self.location), url)
        self._url = urlsplit(url)
        self._session = requests.Session()
        self._downloads: dict[str, IO[bytes]] = {}
        self._lock = threading.Lock()

    def describe(self, name: str) -> str:
        return f"{self.location}/{name}"

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        with self._lock:
            if size < 0:
                return self._get(name).content
            if name not in self._downloads or self._downloads[name].tell() < offset + size:
                response = self._get(name, offset, size)
                if response.status_code != 200:
                    return response.content
                # This server ignores ranges: keep the shard, or every block would fetch it anew.
                self._downloads[name] = tempfile.TemporaryFile()  # noqa: SIM115
                self._downloads[name].write(response.content)
                self._downloads[name].flush()
            return os.pread(self._downloads[name].fileno(), size, offset)

    def size(self, name: str) -> int | None:
        """Unknown: a request per shard and rank would slow start-up. Checksums still apply."""
        return None

    def _get(self, name: str, offset: int = 0, size: int = 0) -> "Response":
        """urllib3's own retries end with the headers, and a body may break off too."""
        import requests

        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}").geturl()
        headers = {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={offset}-{offset + size - 1}"} if size else {}
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                response = self._session.get(url, headers=headers, timeout=_TIMEOUT_SECONDS)
            except requests.RequestException as error:
                problem = type(error).__name__  # Its text quotes the URL.
                continue
            status = response.status_code
            if status == 404:
                raise FileNotFoundError(self.describe(name))
            if response.ok or status == 416:
                # A shard that the server itself has cut short is for its checksum to report.
                is_whole = status == 416 or "Content-Length" in response.headers
                if is_whole or len(response.content) >= size + offset * (status == 200):
                    return response
                problem = "it breaks off"
                continue
            problem = f"HTTP {status}"
            if status not in _PASSING_STATUSES:
                break
        raise UserError(
            f"Cannot fetch {self.describe(name)} ({problem}). Check the URL and the server."
        )


def is_url(location: str | Path) -> bool:
    return re.match(r"[A-Za-z][\w+]+://", str(location)) is not None


def without_secrets(location: str | Path) -> str:
    """A password or a signed query must not reach messages, scripts, run folders or MLflow."""
    if not is_url(location):
        return str(location)
    try:
        parts = urlsplit(str(location))
        _ = parts.port  # What follows the colon is a password if that holds a bare / ? or #.
    except ValueError:
        raise UserError(
            "The URL of a corpus is malformed. In a password, write / ? # [ as %2F %3F %23 %5B."
        ) from None
    if parts.scheme not in ("http", "https"):
        raise UserError(f"dstrain cannot read {parts.scheme}://. Give a folder or an HTTP URL.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
