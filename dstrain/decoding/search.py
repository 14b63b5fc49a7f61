"""What `Translator` needs of a search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from dstrain.base.errors import UserError
from dstrain.base.languages import Direction
from dstrain.config.schema import MAX_BEAM, ValidSettings
from dstrain.corpus.lines import as_one_line
from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import Tokenizer
from dstrain.decoding.options import SearchOptions, flag
from dstrain.decoding.workspace import Workspace
from dstrain.model.transformer import Transformer

# Hypotheses for each sentence, unless the user asks for more.
_WIDTH = 5


class Hypothesis(NamedTuple):
    """`score` is the summed log-probability over length ** penalty, the end's included."""

    score: float
    tokens: list[int]
    # The tokens after each earlier pass of an iterative search.
    drafts: Sequence[list[int]] = ()


@dataclass(frozen=True)
class Search:
    models: Sequence[Transformer]
    direction: Direction
    # The target's.
    tokenizer: Tokenizer
    workspace: Workspace

    width_option: ClassVar[str]
    defaults: ClassVar[dict[str, int]] = {}
    # Other searches' options, and what to say when one is given.
    foreign_options: ClassVar[tuple[str, ...]]
    refusal: ClassVar[str]

    @classmethod
    def check(cls, option: str) -> None:
        if option in cls.foreign_options:
            raise UserError(f"{flag(option)} {cls.refusal}")

    @classmethod
    def options(cls, nbest: int | None = None, **given: Any) -> SearchOptions:
        """Checked, with defaults filled in, and wide enough to give `nbest` hypotheses."""
        options, nbest = SearchOptions(**given), 1 if nbest is None else nbest
        if not 1 <= nbest <= MAX_BEAM:
            raise UserError(f"--nbest must be from 1 to {MAX_BEAM}, not {nbest}.")
        chosen = options.describe()
        for option in chosen:
            cls.check(option)
        width = options.mbr or max(_WIDTH, nbest)
        defaults: dict[str, Any] = cls.defaults | {cls.width_option: width}
        options = replace(options, **defaults | chosen)
        if options.mbr not in (None, options.width):
            raise UserError(f"--mbr sets the search's width. Remove {flag(cls.width_option)}.")
        if nbest > options.width:
            needed = flag("mbr" if options.mbr else cls.width_option)
            raise UserError(f"--nbest {nbest} needs {needed} {nbest} or more.")
        return options

    @staticmethod
    def validation_options(valid: ValidSettings) -> dict[str, Any]:
        raise NotImplementedError

    def __call__(
        self, sources: Sentences, limits: Sequence[int], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        """Hypotheses for each source, each of at most its limit in tokens."""
        raise NotImplementedError

    def traced(
        self, source: Sentences, limits: Sequence[int], options: SearchOptions
    ) -> tuple[list[Hypothesis], list[list[str]]]:
        """One source's hypotheses, and for each of them the lines that show how it came about."""
        raise NotImplementedError

    def to_rescore(
        self, hypotheses: list[Hypothesis], texts: list[str], needs_scores: bool
    ) -> list[tuple[int, str]]:
        """The texts that a left-to-right model must score, each with its hypothesis's number."""
        raise NotImplementedError

    def texts(self, tokens: Sequence[Sequence[int]]) -> list[str]:
        return list(map(as_one_line, self.tokenizer.decode(tokens)))
