"""Train, translate and score translation models with DeepSpeed.

Each command has a function of the same name. They are imported on first use, so that
`import dstrain` is instant and translating never loads DeepSpeed or MLflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dstrain.corpus.mono import extract_sentences as extract
    from dstrain.decoding.translator import Translator
    from dstrain.errors import UserError
    from dstrain.evaluation.scores import score
    from dstrain.workflows.demo import demo
    from dstrain.workflows.prepare import prepare, show
    from dstrain.workflows.train import train
    from dstrain.workflows.translate import translate

__version__ = "0.1.0"
__all__ = [
    "Translator",
    "UserError",
    "demo",
    "extract",
    "prepare",
    "score",
    "show",
    "train",
    "translate",
]

_HOMES = {
    "Translator": "decoding.translator.Translator",
    "UserError": "errors.UserError",
    "demo": "workflows.demo.demo",
    "extract": "corpus.mono.extract_sentences",
    "prepare": "workflows.prepare.prepare",
    "score": "evaluation.scores.score",
    "show": "workflows.prepare.show",
    "train": "workflows.train.train",
    "translate": "workflows.translate.translate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dstrain' has no attribute {name!r}")
    module, _, attribute = _HOMES[name].rpartition(".")
    return getattr(import_module(f"dstrain.{module}"), attribute)
