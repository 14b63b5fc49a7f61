"""`dstrain export`: a model for CTranslate2 or transformers."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from dstrain.base.directions import Directions, match_language
from dstrain.base.errors import UserError
from dstrain.base.languages import Direction
from dstrain.base.messages import log
from dstrain.commands.new_folder import new_folder, refuse_used
from dstrain.interop.architectures import choose_architecture
from dstrain.interop.exporting import write_transformers
from dstrain.model.stored import ModelConfig, StoredModel

_PRECISIONS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}
_MASKED_OBJECTIVES = ("mlm", "tlm")

type _Writer = Callable[[StoredModel, Direction, Path, str], None]


def export(
    run: str | Path,
    *,
    out: str | Path,
    to: str = "ctranslate2",
    precision: str = "fp32",
    src: str | None = None,
    tgt: str | None = None,
) -> Path:
    """Write the model in `run`, with its vocabularies, to the new folder `out`.

    `src` and `tgt` choose among its directions. A model with language tokens keeps them all.
    """
    out = Path(out)
    if to not in ("ctranslate2", "transformers"):
        raise UserError(f"dstrain cannot export to {to}. Use --to ctranslate2 or transformers.")
    if precision not in _PRECISIONS:
        raise UserError(f"Choose --precision from: {', '.join(_PRECISIONS)}.")
    if (to, precision) == ("transformers", "int8"):
        raise UserError("Only CTranslate2 takes int8. Use --precision fp32, bf16 or fp16.")
    refuse_used(out)
    model = StoredModel.load(run)
    _refuse_kind(model.config, to, str(run))
    direction = _direction(model.config, src, tgt)
    write = _transformers_writer(model, str(run)) if to == "transformers" else _ctranslate2_writer()
    with new_folder(out, "export") as folder:
        folder.mkdir()
        write(model, direction, folder, _PRECISIONS[precision])
    if to == "ctranslate2" and (tokens := model.config.language_tokens):
        tags = model.vocabularies[direction.source].pieces([tokens[each] for each in direction])
        log.info("For %s, begin each source with %s, and give target_prefix %s.", direction, *tags)
    return out


def _refuse_kind(config: ModelConfig, to: str, name: str) -> None:
    if config.search == "beam":
        return
    kind = (config.search or "").title() or "language"
    if to == "ctranslate2":
        raise UserError(
            f"{name} is a {kind} model, and CTranslate2 translates only from left to right with "
            "an encoder and a decoder. Export an autoregressive translation model."
        )
    if config.objective not in _MASKED_OBJECTIVES:
        raise UserError(
            f"{name} is a {kind} model ({config.objective}). Export an autoregressive translation "
            "model or a masked language model to transformers."
        )


def _direction(config: ModelConfig, src: str | None, tgt: str | None) -> Direction:
    """A language model's has one language twice."""
    if config.search is None:
        if tgt:
            raise UserError("A language model has no target language. Remove --tgt.")
        needs_choice = config.model.language_embeddings and len(config.languages) > 1
        language = match_language(
            src or ("" if needs_choice else config.languages[0]), config.languages
        )
        if not language:
            raise UserError(
                f"Give --src one of this model's languages: {', '.join(config.languages)}."
            )
        return Direction(language, language)
    directions = Directions(config.languages, config.directions)
    if not config.language_tokens:
        return directions.choose(src, tgt)
    # Here the direction is only a default.
    directions.check(src, tgt)
    return directions.find(src, tgt)[0]


def _transformers_writer(model: StoredModel, name: str) -> _Writer:
    has_two = len({each.fingerprint for each in model.vocabularies.values()}) > 1
    return partial(write_transformers, choose_architecture(model.transformer, has_two, name))


def _ctranslate2_writer() -> _Writer:
    if not find_spec("ctranslate2"):
        raise UserError("Exporting needs CTranslate2. Run: pip install ctranslate2")
    from dstrain.interop.ctranslate2 import write_ctranslate2

    return write_ctranslate2
