"""Which scores may stand in one column: those of the same text, scoring and search."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dstrain.studies.report.results import Run, Score, System

# For each system, by its number, the score of each of its seeds.
Members = dict[int, list[Score]]


@dataclass
class Comparison:
    name: str
    members: Members

    @property
    def first(self) -> Score:
        return next(iter(self.members.values()))[0]


def find_comparisons(systems: Sequence[System]) -> list[Comparison]:
    """Test sets before devtest and dev, and of each kind those that most systems have first."""
    by_text: dict[tuple[str, ...], dict[tuple[bool, str], Members]] = defaultdict(dict)
    for number, system in enumerate(systems):
        for run in system.runs:
            # Of a run's like evaluations, the newest stands.
            like = {
                ((x.split, x.text, x.figures["signature"]), (x.is_mask_predict, x.asked)): x
                for x in run.scores
            }
            for (text, search), score in like.items():
                by_text[text].setdefault(search, {}).setdefault(number, []).append(score)
    found = []
    for searches in by_text.values():
        ranked = sorted(searches.items(), key=lambda item: _standing(item[1]))
        # Mask-Predict has no beam, so a column holds one search for each kind of model.
        kinds = [[each for (kind, _), each in ranked if kind == one] for one in (False, True)]
        for place in range(max(map(len, kinds))):
            pairs = (pair for kind in kinds for each in kind[place:][:1] for pair in each.items())
            members = dict(sorted(pairs))
            found.append(Comparison(next(iter(members.values()))[0].name, members))
    found.sort(key=_precedence)
    seen: Counter[str] = Counter()
    for each in found:
        seen[name := each.name] += 1
        each.name += f" ({seen[name]})" * (seen[name] > 1)
    return found


def _standing(members: Members) -> tuple[int, int, float]:
    newest = max(score.evaluation["time"] for scores in members.values() for score in scores)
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
