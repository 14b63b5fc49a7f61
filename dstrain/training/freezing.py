"""`train.freeze`: weights that get no gradient and no optimiser state."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from dstrain.base.errors import UserError, nearest_name_hint


def freeze(model: nn.Module, patterns: Sequence[str]) -> int:
    """Patterns name weights or their modules, with a shell's wildcards. It counts the frozen."""
    weights = dict(model.named_parameters())
    for pattern in patterns:
        names = [
            name
            for name in weights
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not names:
            # The first layer stands for all.
            modules = {".".join(name.split(".")[:3]).removesuffix(".weight") for name in weights}
            shown = {name for name in modules if not re.search(r"layers\.[1-9]|\.bias", name)}
            hint = nearest_name_hint(pattern, shown | {name.split(".")[0] for name in shown})
            raise UserError(f"train.freeze={pattern} names no weight. {hint}")
        for name in names:
            weights[name].requires_grad_(False)
    if not any(weight.requires_grad for weight in weights.values()):
        raise UserError("train.freeze names every weight. Leave some to train.")
    return sum(weight.numel() for weight in weights.values() if not weight.requires_grad)
