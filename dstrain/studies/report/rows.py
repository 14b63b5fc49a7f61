"""The report's figures: a row for each system, and what makes rows hard to compare."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from dstrain.evaluation import bootstrap
from dstrain.studies.report.comparisons import Comparison, dev_sets
from dstrain.studies.report.results import Result
from dstrain.studies.report.systems import System

type Row = dict[str, Any]
_FIGURES = ("bleu", "bleu_low", "bleu_high", "bleu_std", "p_value", "chrf", "ribes")
_AVERAGED = ("bleu", "chrf", "ribes")
_ORIGIN_COLUMNS = {"origin": "name", "origin_revision": "revision", "origin_licence": "licence"}
_SCORE_KEYS = (*_FIGURES, "also_in_train", "search", "signature")


def make_rows(
    systems: Sequence[System], comparisons: Sequence[Comparison], target: float | None
) -> list[Row]:
    """The plain score columns are the first comparison's. Each also has columns `NAME/...`."""
    dev_set = dev_sets([run for system in systems for run in system.runs])
    firsts = next((each.runs for each in systems if any(x in dev_set for x in each.runs)), [])
    # By default, the dev BLEU that every seed of the first system reached.
    best = (max((line["dev_bleu"] for line in run.validations), default=0) for run in firsts)
    target = target or min(best, default=0) or None
    columns = {each.name: _scores(each) for each in comparisons}
    directions = dict.fromkeys(key for x in systems for run in x.runs for key in run.dev_bleus)
    rows = []
    for number, system in enumerate(systems):
        row = _row(system, target, dev_set, directions)
        if comparisons and (scores := columns[comparisons[0].name].get(number)):
            row |= scores | {"split": comparisons[0].name}
        elif not comparisons and row["dev_set"] == 1:
            bleus = [run.dev_bleu for run in system.runs if run.dev_bleu is not None]
            row |= {"bleu": row["dev_bleu"], "bleu_std": _spread(bleus), "split": "validation"}
        for name, column in columns.items():
            row |= {f"{name}/{key}": column.get(number, {}).get(key) for key in _SCORE_KEYS}
        rows.append(row)
    return rows


def _spread(bleus: list[float]) -> float | None:
    return stdev(bleus) if len(bleus) > 1 else None


def _scores(comparison: Comparison) -> dict[int, Row]:
    members, signature = comparison.members, comparison.first.figures.signature
    tables = [[np.load(score.file("counts.npy")) for score in each] for each in members.values()]
    resampled = bootstrap.resampled_bleu(tables, "smooth:none" not in signature)
    rows = {}
    for (number, seeds), bleus in zip(members.items(), resampled, strict=True):
        row: Row = {key: fmean(getattr(x.figures, key) for x in seeds) for key in _AVERAGED}
        row["bleu_low"], row["bleu_high"] = bootstrap.interval(bleus)
        is_tested = min(members) == comparison.baseline != number
        rows[number] = row | {
            "bleu_std": _spread([score.figures.bleu for score in seeds]),
            "p_value": bootstrap.p_value(bleus, resampled[0]) if is_tested else None,
            "also_in_train": max(score.also_in_train for score in seeds),
            "search": "; ".join(dict.fromkeys(score.search for score in seeds)),
            "signature": signature,
        }
    return rows


def _row(
    system: System, target: float | None, dev_set: dict[Result, int], directions: Iterable[str]
) -> Row:
    # A seed that has not got to its scores would only blur the means of those that have.
    runs = [run for run in system.runs if run.scores] or system.runs

    def mean(figure: Callable[..., float | None]) -> float | None:
        values = [value for run in runs if (value := figure(run)) is not None]
        return fmean(values) if values and len(values) == len(runs) else None

    origins = runs[0].origins if runs else []
    public = {
        column: "; ".join(getattr(each, key) or "not stated" for each in origins) or None
        for column, key in _ORIGIN_COLUMNS.items()
    }
    return {
        "system": system.name,
        "status": system.status,
        "seeds": len(runs),
        **dict.fromkeys(_FIGURES),
        "tokens_per_second": mean(lambda run: run.rates.get("tokens_per_second")),
        "peak_memory_gb": mean(lambda run: run.rates.get("peak_memory_gb")),
        "pretraining_hours": mean(lambda run: run.inherited.hours),
        "translation_hours": mean(lambda run: run.usage.hours if run.usage else None),
        "device_hours": mean(lambda run: run.total.device_hours),
        "cost": mean(lambda run: run.total.cost),
        "target_bleu": target,
        "hours_to_target": mean(
            lambda run: _hours_to(run, target) if dev_set.get(run) == 1 else None
        ),
        "paper_bleu": system.paper_bleu,
        "split": None,
        "signature": None,
        "hardware": runs[0].hardware if runs else None,
        "note": system.note,
        "dev_bleu": mean(lambda run: run.dev_bleu),
        "dev_set": dev_set.get(runs[0]) if runs else None,
        "also_in_train": None,
        "search": None,
        **public,
        **{key: mean(lambda run, key=key: run.dev_bleus.get(key)) for key in directions},
    }


def _hours_to(run: Result, target: float | None) -> float | None:
    reached = (line["hours"] for line in run.validations if target and line["dev_bleu"] >= target)
    return next((hours + run.inherited.hours for hours in reached), None)


def warnings_about(systems: Sequence[System], comparisons: Sequence[Comparison]) -> list[str]:
    warnings, groups = [], defaultdict(list)
    scored = {number for each in comparisons for number in each.members}
    mains = {each.first.direction: each.members for each in reversed(comparisons)}
    if apart := [systems[x].name for x in sorted(scored.difference(*mains.values()))]:
        warnings.append(
            f"Scored only on other test sets, or with another search or scoring: {some(apart)}. "
            "Evaluate all runs alike to compare them."
        )
    for system in systems:
        for hardware in dict.fromkeys(run.hardware for run in system.runs if run.hardware):
            groups[hardware].append(system.name)
    if len(groups) > 1:
        listing = "; ".join(f"{value} ({some(names)})" for value, names in groups.items())
        warnings.append(
            "The runs used different hardware, so their speeds and hours do not compare: "
            f"{listing[:600]}."
        )
    if unfinished := [system.name for system in systems if system.status != "finished"]:
        warnings.append(f"Not finished: {some(unfinished)}.")
    return warnings


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def differing_settings(systems: Sequence[System]) -> tuple[list[str], dict[str, list[Any]]]:
    """The keys that differ between systems, and each system's values."""
    settings = {x.name: found for x in systems if x.runs and (found := x.runs[0].settings())}
    every = dict.fromkeys(key for each in settings.values() for key in each)
    keys = [key for key in every if len({repr(each.get(key)) for each in settings.values()}) > 1]
    return keys, {name: [each.get(key) for key in keys] for name, each in settings.items()}
