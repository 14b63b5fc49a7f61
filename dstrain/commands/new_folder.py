"""An output folder that appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dstrain.base.errors import Interrupted, UserError
from dstrain.base.files import remove, staged, staging_path
from dstrain.runtime.signals import on_stop_signals


def refuse_used(out: Path) -> None:
    if out.exists() and (out.is_file() or set(out.iterdir()) - {_inside(out)}):
        raise UserError(f"{out} is not empty. Give --out a new folder.")


@contextmanager
def new_folder(out: Path, work: str) -> Iterator[Path]:
    """Yield the name of a folder to create, whose files are in `out` if the block ends well."""

    def stop(_: int) -> None:
        raise Interrupted(f"The {work} was stopped, and has left nothing.")

    out.parent.mkdir(parents=True, exist_ok=True)
    # An existing folder is filled, not replaced: it may be a mount point or the working folder.
    with on_stop_signals(stop), _filled(out) if out.exists() else staged(out) as folder:
        yield folder


def _inside(folder: Path) -> Path:
    return staging_path(folder / "export")


@contextmanager
def _filled(folder: Path) -> Iterator[Path]:
    remove(staging := _inside(folder))
    with ExitStack() as undo:
        undo.callback(remove, staging)
        yield staging
        for name in os.listdir(staging):
            undo.callback(remove, folder / name)
            (staging / name).rename(folder / name)
        staging.rmdir()
        undo.pop_all()
