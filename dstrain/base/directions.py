"""Which of a model's directions the user means."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dstrain.base.errors import UserError
from dstrain.base.languages import Direction, find_language


def match_language(code: str, known: Collection[str]) -> str | None:
    """`code` itself, or else the one other spelling of it, as `jpn_Jpan` is of `ja`."""
    if code in known:
        return code

    def identity(each: str) -> tuple[str, str | None]:
        return find_language(each).code, find_language(each).script

    matches = [each for each in known if identity(each) == identity(code)]
    return matches[0] if len(matches) == 1 else None


@dataclass(frozen=True)
class Directions:
    """What a model translates. Unless they are `listed`, that is every pair of its languages."""

    languages: Sequence[str]
    listed: Sequence[Direction] | None

    def __str__(self) -> str:
        if self.listed is None:
            return f"between any two of {', '.join(self.languages)}"
        return ", ".join(map(str, self.listed))

    @property
    def are_several(self) -> bool:
        return self.listed is None or len(self.listed) > 1

    def find(self, source: str | None, target: str | None) -> list[Direction]:
        """Those with these languages, in the model's spelling. None stands for any."""
        sources, targets = (
            self.languages if code is None else [match_language(code, self.languages)]
            for code in (source, target)
        )
        if self.listed is not None:
            return [each for each in self.listed if each[0] in sources and each[1] in targets]
        return [Direction(a, b) for a in sources for b in targets if a and b and a != b]

    def check(self, source: str | None, target: str | None) -> None:
        for code in (source, target):
            if code is not None and not match_language(code, self.languages):
                raise UserError(f"The model does not know the language {code!r}. {self._offer}")
        if (source or target) and not self.find(source, target):
            asked = [f"from {source}"] * bool(source) + [f"into {target}"] * bool(target)
            raise UserError(f"The model never learnt to translate {' '.join(asked)}. {self._offer}")

    def choose(self, source: str | None, target: str | None) -> Direction:
        """Only what is ambiguous must be given."""
        self.check(source, target)
        found = self.find(source, target)
        if len(found) > 1:
            sides = zip(("--src", "--tgt"), zip(*found, strict=True), strict=True)
            flags = " and ".join(flag for flag, codes in sides if len(set(codes)) > 1)
            raise UserError(f"The model has several directions, so give {flags}. {self._offer}")
        return found[0]

    def choose_for(
        self, corpus: str, languages: Sequence[str], source: str | None, target: str | None
    ) -> tuple[Direction, Direction]:
        """A direction of a parallel corpus, its own if possible: as it and the model spell it."""
        self.check(source, target)
        asked = self.find(source, target)
        ways = Direction(*languages), Direction(*languages[::-1])
        known = [(way, each) for way in ways for each in self.find(*way)]
        if chosen := next((pair for pair in known if pair[1] in asked), None):
            return chosen
        if known:
            raise UserError(f"{corpus} is {ways[0]}. Give --src and --tgt from its languages.")
        raise UserError(f"{corpus} is {ways[0]}, but the model translates {self}.")

    @property
    def _offer(self) -> str:
        return f"It translates {self}."
