"""The options that a user may give a search."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from dstrain.base.errors import UserError
from dstrain.config.schema import MAX_BEAM, MAX_ITERATIONS

_MAX_LENGTH_PENALTY = 10
_RANGES = {
    "beam": (1, MAX_BEAM),
    "iterations": (1, MAX_ITERATIONS),
    "length_candidates": (1, MAX_BEAM),
    "mbr": (2, MAX_BEAM),
    "length_penalty": (0, _MAX_LENGTH_PENALTY),
    "batch_size": (1, 1 << 20),
}


@dataclass(frozen=True)
class SearchOptions:
    """None stands for the default, or for an option that the model does not have."""

    beam: int | None = None
    iterations: int | None = None
    length_candidates: int | None = None
    length_penalty: float = 1.0
    batch_size: int | None = None
    whole_lines: bool = False
    mbr: int | None = None
    no_copy: bool = False

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not lowest <= value <= highest:
                raise UserError(f"{flag(name)} must be from {lowest} to {highest}, not {value}.")

    @property
    def width(self) -> int:
        """Hypotheses per sentence."""
        return self.beam or self.length_candidates or 1

    def describe(self) -> dict[str, Any]:
        """The options that decide the output."""
        options = asdict(replace(self, batch_size=None)) | {"no_copy": self.no_copy or None}
        return {name: value for name, value in options.items() if value is not None}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
