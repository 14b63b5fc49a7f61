"""Which scores may stand in one column: those of the same text, scoring and search."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from dstrain.studies.report.results import Run, Score, System

# For each system, by its number, the score of each of its seeds.
type Members = dict[int, list[Score]]


class Comparison:
    def __init__(self, members: Members) -> None:
        self.members, self.first = members, members[min(members)][0]
        self.name = self.first.split.removeprefix("test.")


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
    seen: Counter[str] = Counter()
    for each in found:
        seen[name := each.name] += 1
        each.name += f" ({seen[name]})" * (seen[name] > 1)
    return found


def _standing(members: Members) -> tuple[int, int, float]:
    newest = max(score.evaluation.time for scores in members.values() for score in scores)
    return -len(members), min(members), -newest


def _precedence(comparison: Comparison) -> tuple[object, ...]:
    split = comparison.first.split
    return split == "dev", split == "devtest", _standing(comparison.members)


def dev_sets(runs: Sequence[Run]) -> dict[Run, int]:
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
