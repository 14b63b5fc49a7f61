"""`dstrain export`: a model for another decoder."""

from importlib.util import find_spec
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.commands.new_folder import new_folder, refuse_used
from dstrain.model.stored import StoredModel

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
    refuse_used(out)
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

    with new_folder(out, "export") as folder:
        folder.mkdir()
        write_ctranslate2(model, folder, _PRECISIONS[precision])
    return out
