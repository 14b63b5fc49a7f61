"""`dstrain export`: a model for another decoder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from dstrain.base.errors import Interrupted, UserError
from dstrain.base.files import remove, staged, staging_path
from dstrain.model.stored import StoredModel
from dstrain.runtime.signals import on_stop_signals

_PRECISIONS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}


def export(
    run: str | Path, *, out: str | Path, to: str = "ctranslate2", precision: str = "fp32"
) -> Path:
    """Write the model in `run`, with its vocabularies, to the new folder `out`."""
    out = Path(out)
    if to != "ctranslate2":
        raise UserError(f"dstrain cannot export to {to}. Use --to ctranslate2.")
    if precision not in _PRECISIONS:
        raise UserError(f"Choose --precision from: {', '.join(_PRECISIONS)}.")
    # An existing folder is filled, not replaced: it may be a mount point or the working folder.
    inside = staging_path(out / "export")
    if out.exists() and (out.is_file() or set(out.iterdir()) - {inside}):
        raise UserError(f"{out} is not empty. Give --out a new folder.")
    model = StoredModel.load(run)
    if model.config.search != "beam":
        kind = (model.config.search or "").title() or "language"
        raise UserError(
            f"{run} is a {kind} model, and CTranslate2 translates only from left to right with an "
            "encoder and a decoder. Export an autoregressive translation model."
        )
    if not find_spec("ctranslate2"):
        raise UserError("Exporting needs CTranslate2. Run: pip install ctranslate2")
    from dstrain.interop.ctranslate2 import write_ctranslate2

    with on_stop_signals(_stop), _filled(out, inside) if out.exists() else staged(out) as folder:
        folder.mkdir(parents=True)
        write_ctranslate2(model, folder, _PRECISIONS[precision])
    return out


def _stop(_: int) -> None:
    raise Interrupted("The export was stopped, and has left nothing.")


@contextmanager
def _filled(folder: Path, staging: Path) -> Iterator[Path]:
    remove(staging)
    with ExitStack() as undo:
        undo.callback(remove, staging)
        yield staging
        for name in os.listdir(staging):
            undo.callback(remove, folder / name)
            (staging / name).rename(folder / name)
        staging.rmdir()
        undo.pop_all()
