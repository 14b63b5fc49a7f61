"""The folder that `prepare` writes: it holds one whole corpus or none, never a mix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstrain.data.manifest import MANIFEST_NAME, Manifest
from dstrain.data.prepared import PreparedCorpus
from dstrain.errors import UserError
from dstrain.files import LOCK_NAME, exclusive, remove, sync, write_json

STAGING_NAME = ".partial"
_CORPUS_FILE = re.compile(
    r"(train|dev|devtest|test|mono(-dev)?\.[\w-]+)-\d{5}\.tar|vocab(\.[\w-]+)?\.model"
)


@contextmanager
def claimed(folder: Path, keeps_work: bool = False) -> Iterator[Path]:
    """Hold `folder`, and yield a place in it for work. That may be kept if the work breaks off."""
    is_new = not folder.exists()
    staging = folder / STAGING_NAME
    names = set() if is_new else {path.name for path in folder.iterdir()} - {LOCK_NAME}
    if names and not names & {STAGING_NAME, MANIFEST_NAME}:
        raise UserError(
            f"{folder} is not a prepared corpus, and holds {min(names)}. Give --out a new folder."
        )
    with exclusive(folder):
        if keeps_work:
            staging.mkdir(exist_ok=True)
            yield staging
            remove(staging)
            return
        remove(staging)
        staging.mkdir()
        try:
            yield staging
        finally:
            if is_new and not (folder / MANIFEST_NAME).exists():
                remove(folder)
            elif (folder / MANIFEST_NAME).exists() or not _corpus_files(folder):
                remove(staging)


def is_up_to_date(folder: Path, input_fingerprint: str, overwrite: bool) -> bool:
    """False if the corpus is absent, damaged or to be replaced; another corpus is refused."""
    if not (folder / MANIFEST_NAME).exists():
        return False
    try:
        corpus = PreparedCorpus(folder)
        if corpus.manifest.input_fingerprint != input_fingerprint:
            raise UserError(
                f"{folder} was prepared from other text or settings, and runs may depend on it. "
                "Give --out a new folder, or add --overwrite."
            )
    except UserError:
        if overwrite:
            return False
        raise
    try:
        corpus.verify()
    except UserError:
        return False
    return True


def publish(built: Path, folder: Path, manifest: Manifest) -> None:
    """The manifest goes first and comes back last, so a corpus with one is always whole."""
    remove(folder / MANIFEST_NAME)
    for path in _corpus_files(folder):
        path.unlink()
    for path in _corpus_files(built):
        sync(path)
        path.rename(folder / path.name)
    write_json(folder / MANIFEST_NAME, manifest.model_dump(), indent=None)


def _corpus_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _CORPUS_FILE.fullmatch(path.name)]
