"""Reading files and byte ranges from a folder or an HTTP server."""

import os
import tempfile
import threading
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import quote, urlsplit

from dstrain.errors import UserError

if TYPE_CHECKING:
    from requests import Response

_TIMEOUT_SECONDS = 30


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
        from urllib3.util import Retry

        self._url = urlsplit(url)
        # A password or a signed query must not reach messages, run folders or MLflow.
        host = self._url.netloc.rpartition("@")[2]
        self.location = f"{self._url.scheme}://{host}{self._url.path.rstrip('/')}"
        self._session = requests.Session()
        retry = Retry(total=5, backoff_factor=0.2, status_forcelist=[429, 500, 502, 503, 504])
        self._session.mount(
            f"{self._url.scheme}://", requests.adapters.HTTPAdapter(max_retries=retry)
        )
        self._downloads: dict[str, IO[bytes]] = {}
        self._lock = threading.Lock()

    def describe(self, name: str) -> str:
        return f"{self.location}/{name}"

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        with self._lock:
            if size < 0:
                return self._get(name, {}).content
            if name not in self._downloads:
                response = self._get(name, {"Range": f"bytes={offset}-{offset + size - 1}"})
                if response.status_code != 200:
                    return response.content
                # This server ignores ranges: keep the shard, or every block would fetch it anew.
                self._downloads[name] = tempfile.TemporaryFile()  # noqa: SIM115
                self._downloads[name].write(response.content)
                self._downloads[name].flush()
            return os.pread(self._downloads[name].fileno(), size, offset)

    def size(self, name: str) -> int | None:
        """Unknown: a request per shard and rank would slow every start. Checksums still apply."""
        return None

    def _get(self, name: str, headers: dict[str, str]) -> "Response":
        import requests

        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}").geturl()
        try:
            response = self._session.get(
                url, headers=headers | {"Accept-Encoding": "identity"}, timeout=_TIMEOUT_SECONDS
            )
        except requests.RequestException as error:
            raise UserError(
                f"Cannot fetch {self.describe(name)} ({type(error).__name__}). Check the server."
            ) from None
        if response.status_code == 404:
            raise FileNotFoundError(self.describe(name))
        # 416 means a shard that is cut short, which its checksum reports.
        if not response.ok and response.status_code != 416:
            raise UserError(
                f"Cannot fetch {self.describe(name)}: HTTP {response.status_code}. Check the URL."
            )
        return response


def open_storage(location: str | Path) -> FolderStorage | HttpStorage:
    if str(location).startswith(("http://", "https://")):
        return HttpStorage(str(location))
    return FolderStorage(Path(location))
