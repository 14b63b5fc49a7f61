"""The options of a search, checked against the kind of model."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from dstrain.config.schema import MAX_BEAM, MAX_ITERATIONS
from dstrain.errors import UserError

_BEAM, _ITERATIONS, _LENGTH_CANDIDATES = 5, 10, 5
_MAX_LENGTH_PENALTY = 10
_RANGES = {
    "beam": (1, MAX_BEAM),
    "iterations": (1, MAX_ITERATIONS),
    "length_candidates": (1, MAX_BEAM),
    "length_penalty": (0, _MAX_LENGTH_PENALTY),
    "batch_size": (1, 1 << 20),
}


@dataclass(frozen=True)
class Search:
    """None stands for the default, or for an option that the model does not have."""

    beam: int | None = None
    iterations: int | None = None
    length_candidates: int | None = None
    length_penalty: float = 1.0
    batch_size: int | None = None
    whole_lines: bool = False

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not lowest <= value <= highest:
                raise UserError(f"{_flag(name)} must be from {lowest} to {highest}, not {value}.")

    @property
    def width(self) -> int:
        """Hypotheses per sentence."""
        return self.beam or self.length_candidates or 1

    def describe(self) -> dict[str, Any]:
        """The options that decide the output."""
        options = asdict(replace(self, batch_size=None))
        return {name: value for name, value in options.items() if value is not None}

    def for_model(self, is_mask_predict: bool, nbest: int | None = None) -> "Search":
        """With defaults filled in, wide enough to give `nbest` hypotheses."""
        nbest = 1 if nbest is None else nbest
        if not 1 <= nbest <= MAX_BEAM:
            raise UserError(f"--nbest must be from 1 to {MAX_BEAM}, not {nbest}.")
        if is_mask_predict:
            if self.beam is not None:
                raise UserError(
                    "--beam does not apply to a Mask-Predict model. Use --iterations and "
                    "--length-candidates."
                )
            search = replace(
                self,
                iterations=self.iterations or _ITERATIONS,
                length_candidates=self.length_candidates or max(_LENGTH_CANDIDATES, nbest),
            )
        else:
            for name in ("iterations", "length_candidates"):
                if getattr(self, name) is not None:
                    raise only_for_mask_predict(name)
            search = replace(self, beam=self.beam or max(_BEAM, nbest))
        if nbest > search.width:
            flag = _flag("length_candidates" if is_mask_predict else "beam")
            raise UserError(f"--nbest {nbest} needs {flag} {nbest} or more.")
        return search


def only_for_mask_predict(option: str) -> UserError:
    return UserError(
        f"{_flag(option)} applies to Mask-Predict models; this one is autoregressive. Remove it."
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
