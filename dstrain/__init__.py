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
    from dstrain.studies.control import cancel, status
    from dstrain.studies.mirror import mirror
    from dstrain.studies.plan import plan
    from dstrain.studies.report.command import report
    from dstrain.studies.start import study
    from dstrain.workflows.average import average
    from dstrain.workflows.demo import demo
    from dstrain.workflows.distil import distil
    from dstrain.workflows.doctor import doctor
    from dstrain.workflows.evaluate import evaluate
    from dstrain.workflows.export import export
    from dstrain.workflows.prepare import prepare, show
    from dstrain.workflows.train import train
    from dstrain.workflows.translate import score_pairs, translate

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
    "UserError": "errors.UserError",
    "average": "workflows.average.average",
    "cancel": "studies.control.cancel",
    "demo": "workflows.demo.demo",
    "distil": "workflows.distil.distil",
    "doctor": "workflows.doctor.doctor",
    "evaluate": "workflows.evaluate.evaluate",
    "export": "workflows.export.export",
    "extract": "corpus.mono.extract_sentences",
    "mirror": "studies.mirror.mirror",
    "plan": "studies.plan.plan",
    "prepare": "workflows.prepare.prepare",
    "report": "studies.report.command.report",
    "score": "evaluation.scores.score",
    "score_pairs": "workflows.translate.score_pairs",
    "show": "workflows.prepare.show",
    "status": "studies.control.status",
    "study": "studies.start.study",
    "train": "workflows.train.train",
    "translate": "workflows.translate.translate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dstrain' has no attribute {name!r}")
    module, _, attribute = _HOMES[name].rpartition(".")
    found = getattr(import_module(f"dstrain.{module}"), attribute)
    if name != "UserError":
        from dstrain.api import public

        found = public(name, found)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
