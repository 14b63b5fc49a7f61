"""`train.freeze`: weights that get no gradient and no optimiser state."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from dstrain.base.errors import UserError, nearest_name_hint


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    """A pattern names weights or the modules that hold them, with a shell's wildcards."""
    weights = dict(model.named_parameters())
    for pattern in patterns:
        names = [
            name
            for name in weights
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not names:
            hint = nearest_name_hint(pattern, [name for name, _ in model.named_modules() if name])
            raise UserError(f"train.freeze={pattern} names no weight. {hint}")
        for name in names:
            weights[name].requires_grad_(False)
    if not any(weight.requires_grad for weight in weights.values()):
        raise UserError("train.freeze names every weight. Leave some to train.")
