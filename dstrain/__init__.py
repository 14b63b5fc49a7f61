"""Train, translate and score translation models with DeepSpeed.

Each command has a function of the same name. They are imported on first use, so that
`import dstrain` is instant and translating never loads DeepSpeed or MLflow.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dstrain.base.errors import UserError as UserError
    from dstrain.commands.average import average as average
    from dstrain.commands.demo import demo as demo
    from dstrain.commands.distil import distil as distil
    from dstrain.commands.doctor import doctor as doctor
    from dstrain.commands.evaluate import evaluate as evaluate
    from dstrain.commands.export import export as export
    from dstrain.commands.filter import filter as filter
    from dstrain.commands.import_model import import_model as import_model
    from dstrain.commands.prepare import prepare as prepare
    from dstrain.commands.prepare import show as show
    from dstrain.commands.train import train as train
    from dstrain.commands.translate import score_pairs as score_pairs
    from dstrain.commands.translate import translate as translate
    from dstrain.commands.vocab import vocab as vocab
    from dstrain.corpus.mono.extraction import extract as extract
    from dstrain.decoding.translator import Translator as Translator
    from dstrain.evaluation.scores import score as score
    from dstrain.studies.control import cancel as cancel
    from dstrain.studies.control import status as status
    from dstrain.studies.mirror import mirror as mirror
    from dstrain.studies.plan import plan as plan
    from dstrain.studies.report.command import report as report
    from dstrain.studies.start import study as study

__version__ = "0.2.0"
# The imports above are the one list of public names. Type checkers follow them, and so does this.
_HOMES = {
    name.name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for name in node.names
    if name.asname
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dstrain' has no attribute {name!r}")
    found = getattr(import_module(_HOMES[name]), name)
    if name != "UserError":
        from dstrain.commands.api import public

        found = public(name, found)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
