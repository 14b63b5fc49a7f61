"""`dstrain export`: a model for another decoder."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from dstrain.errors import UserError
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
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not empty. Give --out a new folder.")
    model = StoredModel.load(run)
    if model.config.objective != "translation":
        kind = "Mask-Predict" if model.config.model.decoder_layers else "language"
        raise UserError(
            f"{run} is a {kind} model, and CTranslate2 translates only from left to right with an "
            "encoder and a decoder. Export an autoregressive translation model."
        )
    if not find_spec("ctranslate2"):
        raise UserError("Exporting needs CTranslate2. Run: pip install ctranslate2")
    from dstrain.decoding.export import write_ctranslate2

    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out) as folder:
        write_ctranslate2(model, Path(folder), _PRECISIONS[precision])
        for path in list(Path(folder).iterdir()):
            path.rename(out / path.name)
    return out
