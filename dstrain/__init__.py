"""Train, translate and score translation models with DeepSpeed.

Each command has a function of the same name. They are imported on first use, so that
`import dstrain` is instant and translating never loads DeepSpeed or MLflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dstrain.base.errors import UserError
    from dstrain.commands.average import average
    from dstrain.commands.demo import demo
    from dstrain.commands.distil import distil
    from dstrain.commands.doctor import doctor
    from dstrain.commands.evaluate import evaluate
    from dstrain.commands.export import export
    from dstrain.commands.prepare import prepare, show
    from dstrain.commands.train import train
    from dstrain.commands.translate import score_pairs, translate
    from dstrain.corpus.mono import extract_sentences as extract
    from dstrain.decoding.translator import Translator
    from dstrain.evaluation.scores import score
    from dstrain.studies.control import cancel, status
    from dstrain.studies.mirror import mirror
    from dstrain.studies.plan import plan
    from dstrain.studies.report.command import report
    from dstrain.studies.start import study

__version__ = "0.1.0"
__all__ = [
    "Translator",
    "UserError",
    "average",
    "cancel",
    "demo",
    "distil",
    "doctor",
    "evaluate",
    "export",
    "extract",
    "mirror",
    "plan",
    "prepare",
    "report",
    "score",
    "score_pairs",
    "show",
    "status",
    "study",
    "train",
    "translate",
]

_HOMES = {
    "Translator": "decoding.translator.Translator",
    "UserError": "base.errors.UserError",
    "average": "commands.average.average",
    "cancel": "studies.control.cancel",
    "demo": "commands.demo.demo",
    "distil": "commands.distil.distil",
    "doctor": "commands.doctor.doctor",
    "evaluate": "commands.evaluate.evaluate",
    "export": "commands.export.export",
    "extract": "corpus.mono.extract_sentences",
    "mirror": "studies.mirror.mirror",
    "plan": "studies.plan.plan",
    "prepare": "commands.prepare.prepare",
    "report": "studies.report.command.report",
    "score": "evaluation.scores.score",
    "score_pairs": "commands.translate.score_pairs",
    "show": "commands.prepare.show",
    "status": "studies.control.status",
    "study": "studies.start.study",
    "train": "commands.train.train",
    "translate": "commands.translate.translate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dstrain' has no attribute {name!r}")
    module, _, attribute = _HOMES[name].rpartition(".")
    found = getattr(import_module(f"dstrain.{module}"), attribute)
    if name != "UserError":
        from dstrain.commands.api import public

        found = public(name, found)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
