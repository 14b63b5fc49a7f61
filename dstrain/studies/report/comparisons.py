"""Which scores may stand in one column: those of the same text, scoring and search."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from dstrain.studies.report.results import Result, Score
from dstrain.studies.report.systems import System

# For each system, by its number, the score of each of its seeds.
type Members = dict[int, list[Score]]


class Comparison:
    def __init__(self, members: Members) -> None:
        self.members, self.first = members, members[min(members)][0]
        self.name = self.first.split.removeprefix("test.")
        # The system that the others are tested against.
        self.baseline = 0


def find_comparisons(systems: Sequence[System]) -> list[Comparison]:
    """Test sets before devtest and dev, and of each kind those that most systems have first."""
    by_text: dict[tuple[str, ...], dict[tuple[str, str], Members]] = defaultdict(dict)
    for number, system in enumerate(systems):
        for run in system.runs:
            # Of a run's like evaluations, the newest stands.
            like = {
                ((x.split, x.text, x.figures.signature), (x.search_kind, x.asked)): x
                for x in run.scores
            }
            for (text, search), score in like.items():
                by_text[text].setdefault(search, {}).setdefault(number, []).append(score)
    found = []
    for searches in by_text.values():
        by_kind = defaultdict(list)
        for (kind, _), members in sorted(searches.items(), key=lambda item: _standing(item[1])):
            by_kind[kind].append(members)
        # A model allows only one kind of search, so a column holds one search of each kind.
        for column in zip_longest(*by_kind.values(), fillvalue={}):
            found.append(Comparison(dict(sorted(pair for each in column for pair in each.items()))))
    found.sort(key=_precedence)
    _tell_apart(found)
    seen: Counter[str] = Counter()
    for each in found:
        seen[name := each.name] += 1
        each.name += f" ({seen[name]})" * (seen[name] > 1)
    return found


def _tell_apart(comparisons: Sequence[Comparison]) -> None:
    """Name them by corpus and direction. A direction's first system is its baseline."""
    by_direction = defaultdict(list)
    for each in comparisons:
        by_direction[each.first.direction].append(each)
    for direction, group in by_direction.items():
        texts = {(each.first.split, each.first.text) for each in group}
        for each in group:
            if len(texts) > len(dict(texts)) and each.first.corpus:
                each.name = f"{each.first.corpus} {each.name}"
            if len(by_direction) > 1:
                each.name += f" {direction}"
                each.baseline = min(min(other.members) for other in group)


def _standing(members: Members) -> tuple[int, int, float]:
    newest = max(score.evaluation.time for scores in members.values() for score in scores)
    return -len(members), min(members), -newest


def _precedence(comparison: Comparison) -> tuple[object, ...]:
    split = comparison.first.split
    return split == "dev", split == "devtest", _standing(comparison.members)


def dev_sets(runs: Sequence[Result]) -> dict[Result, int]:
    """A number for the dev set of each run that has a dev BLEU, from 1 in order of appearance."""
    known: list[set[str]] = []
    numbers = {}
    for run in runs:
        if run.dev_bleu is not None:
            names = run.dev_set_names
            at = next((at for at, others in enumerate(known) if names & others), len(known))
            known[at : at + 1] = [names.union(*known[at : at + 1])]
            numbers[run] = at + 1
    return numbers
