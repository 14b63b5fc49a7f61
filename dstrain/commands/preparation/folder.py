"""The folder that `prepare` writes: it holds one whole corpus or none, never a mix."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import LOCK_NAME, exclusive, remove, staged, sync, write_json
from dstrain.data.manifest import FORMAT, MANIFEST_NAME, Manifest
from dstrain.data.prepared import PreparedCorpus

STAGING_NAME = ".partial"
# It marks the staging folder as dstrain's, and lists the files that are being replaced.
_JOURNAL_NAME = "dstrain-journal"
_CORPUS_FILE = re.compile(
    r"(?:train|dev|devtest|test|(?:test|mono|mono-dev)\.[\w.-]+)-\d{5}\.tar|vocab(?:\.[\w-]+)?\.model"
)


@contextmanager
def claimed(folder: Path, inputs: Sequence[Path] = (), keeps_work: bool = False) -> Iterator[Path]:
    """Hold `folder`, and yield a place in it for work. That may be kept if the work breaks off."""
    is_new = not folder.exists()
    staging = folder / STAGING_NAME
    if not is_new:
        _refuse_foreign(folder, inputs)
    with exclusive(folder):
        _clear_broken_replacement(folder)
        if not keeps_work:
            remove(staging)
        staging.mkdir(exist_ok=True)
        (staging / _JOURNAL_NAME).write_text("")
        if keeps_work:
            yield staging
            remove(staging)
            return
        try:
            yield staging
        finally:
            _clear_broken_replacement(folder)
            if (folder / MANIFEST_NAME).exists() or not _contents(folder):
                remove(staging)
            if is_new and not _contents(folder):
                remove(folder)


def _contents(folder: Path) -> set[str]:
    """The names in it, but for the lock's and the staging folder's."""
    return {path.name for path in folder.iterdir()} - {LOCK_NAME, STAGING_NAME}


def _refuse_foreign(folder: Path, inputs: Sequence[Path]) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a new folder.")
    own, staging = _own_files(folder), folder / STAGING_NAME
    foreign = set() if own or staging.exists() else _contents(folder)
    if any(staging.glob("*")) and not (staging / _JOURNAL_NAME).exists():
        foreign = {STAGING_NAME}
    if foreign:
        raise UserError(
            f"{folder} is not a prepared corpus, and holds {min(foreign)}. Give --out a new folder."
        )
    replaced = [(folder / name).resolve() for name in (*own, STAGING_NAME)]
    for path in inputs:
        if any(map(path.resolve().is_relative_to, replaced)):
            raise UserError(f"{path} is an input, and would be replaced. Give --out a new folder.")


def _own_files(folder: Path) -> set[str]:
    """The manifest, and the files that it lists."""
    path = folder / MANIFEST_NAME
    if not path.exists():
        return set()
    text = path.read_text(errors="replace")
    with suppress(ValueError):
        manifest = Manifest.model_validate_json(text)
        listed = [shard.name for split in manifest.splits.values() for shard in split.shards]
        listed += [vocabulary.name for vocabulary in manifest.vocabularies.values()]
        return {MANIFEST_NAME, *filter(_CORPUS_FILE.fullmatch, listed)}
    # One that is cut short lists nothing, so the files are known by their names alone.
    opening = f'{{"format": {FORMAT}, "input_fingerprint": '
    if opening.startswith(text[: len(opening)]) and (names := _corpus_files(folder)):
        return {MANIFEST_NAME, *names}
    raise UserError(f"{path} is not a manifest that this dstrain wrote. Give --out a new folder.")


def _clear_broken_replacement(folder: Path) -> None:
    journal = folder / STAGING_NAME / _JOURNAL_NAME
    if journal.exists() and not (folder / MANIFEST_NAME).exists():
        for name in filter(_CORPUS_FILE.fullmatch, journal.read_text().split()):
            (folder / name).unlink(missing_ok=True)
        journal.write_text("")


def is_up_to_date(folder: Path, input_fingerprint: str, overwrite: bool) -> bool:
    """False if the corpus is absent, damaged or to be replaced; another corpus is refused."""
    if not (folder / MANIFEST_NAME).exists():
        return False
    _own_files(folder)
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


def lacks_default_tag(folder: Path, input_fingerprint: str) -> bool:
    """A damaged corpus from before `<bt>` was reserved must be rebuilt with the same pieces."""
    with suppress(UserError):
        manifest = PreparedCorpus(folder).manifest
        is_same = manifest.input_fingerprint == input_fingerprint
        return is_same and not manifest.settings.get("reserved")
    return False


def publish(built: Path, folder: Path, manifest: Manifest) -> None:
    """The manifest goes first and comes back last, so a corpus with one is always whole."""
    old, new = _own_files(folder), _corpus_files(built)
    for name in new - old:
        if os.path.lexists(folder / name):
            raise UserError(
                f"{folder / name} is in the way, and dstrain did not write it. Move it, or give "
                "--out a new folder."
            )
    with staged(built / _JOURNAL_NAME) as journal:
        journal.write_text("\n".join(old | new))
    remove(folder / MANIFEST_NAME)
    for name in old:
        (folder / name).unlink(missing_ok=True)
    for name in new:
        sync(built / name)
        (built / name).rename(folder / name)
    write_json(folder / MANIFEST_NAME, manifest.model_dump(), indent=None)


def _corpus_files(folder: Path) -> set[str]:
    return set(filter(_CORPUS_FILE.fullmatch, os.listdir(folder)))
