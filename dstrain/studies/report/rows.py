"""The report's figures: a row for each system, and what makes rows hard to compare."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from dstrain.evaluation import bootstrap
from dstrain.studies.report.results import Run, System

Row = dict[str, Any]


def default_target(systems: Sequence[System]) -> float | None:
    """The dev BLEU that every seed of the first system reached."""
    best = [
        max((line["dev_bleu"] for line in run.validations), default=0) for run in systems[0].runs
    ]
    return min(best, default=0) or None


def make_rows(systems: Sequence[System], target: float | None) -> list[Row]:
    rows = [_row(system, target) for system in systems]
    groups = defaultdict(list)
    for number, system in enumerate(systems):
        if scored := [run for run in system.runs if run.scores]:
            groups[scored[0].test_set, scored[0].scores["signature"]].append((number, scored))
    for (_, signature), members in groups.items():
        tables = [[np.load(f"{run.prefix}.counts.npy") for run in runs] for _, runs in members]
        resampled = bootstrap.resampled_bleu(tables, "smooth:none" not in signature)
        for (number, _), scores in zip(members, resampled, strict=True):
            rows[number]["bleu_low"], rows[number]["bleu_high"] = bootstrap.interval(scores)
            # Only scores on the first system's test set can be tested against it.
            if number and members[0][0] == 0:
                rows[number]["p_value"] = bootstrap.p_value(scores, resampled[0])
    return rows


def _row(system: System, target: float | None) -> Row:
    # A seed that has not got to its scores would only blur the means of those that have.
    runs = [run for run in system.runs if run.scores] or system.runs

    def mean(figure: Callable[[Run], float | None]) -> float | None:
        values = [value for run in runs if (value := figure(run)) is not None]
        return fmean(values) if values and len(values) == len(runs) else None

    def total(name: str) -> float | None:
        return mean(lambda run: run.usage.get(name, 0) + run.inherited(name))

    bleus = [bleu for run in runs if (bleu := _bleu(run)) is not None]
    return {
        "system": system.name,
        "status": system.status,
        "seeds": len(runs),
        "bleu": mean(_bleu),
        "bleu_low": None,
        "bleu_high": None,
        "bleu_std": stdev(bleus) if len(bleus) > 1 else None,
        "p_value": None,
        "chrf": mean(lambda run: run.scores.get("chrf")),
        "ribes": mean(lambda run: run.scores.get("ribes")),
        "tokens_per_second": mean(lambda run: run.rates.get("tokens_per_second")),
        "peak_memory_gb": mean(lambda run: run.rates.get("peak_memory_gb")),
        "pretraining_hours": mean(lambda run: run.inherited("hours")),
        "translation_hours": mean(lambda run: run.usage.get("hours")),
        "device_hours": total("device_hours"),
        "cost": total("cost"),
        "target_bleu": target,
        "hours_to_target": mean(lambda run: _hours_to(run, target)),
        "paper_bleu": system.paper_bleu,
        "split": (runs[0].split or "validation") if bleus else None,
        "signature": runs[0].scores.get("signature") if runs else None,
        "hardware": runs[0].hardware if runs else None,
        "note": system.note,
    }


def _bleu(run: Run) -> float | None:
    """Without an evaluation, the best that training saw on the dev set."""
    seen = max((line["dev_bleu"] for line in run.validations), default=None)
    bleu: float | None = run.scores.get("bleu", run.summary.get("dev_bleu", seen))
    return bleu


def _hours_to(run: Run, target: float | None) -> float | None:
    reached = (line["hours"] for line in run.validations if target and line["dev_bleu"] >= target)
    return next((hours + run.inherited("hours") for hours in reached), None)


def warnings_about(systems: Sequence[System]) -> list[str]:
    def test_set(run: Run) -> str | None:
        if run.scores:
            return f"{run.split} set {run.test_set[:6]}"
        dev = run.record["data"]["fingerprints"].get("data dev", "")[:6]
        return f"validation on dev set {dev}" if run.summary and run.validations else None

    warnings = []
    for what, trait in (
        ("test sets, so their scores", test_set),
        ("scoring, so their scores", lambda run: run.scores.get("signature")),
        ("hardware, so their speeds and hours", lambda run: run.hardware),
    ):
        groups = defaultdict(list)
        for system in systems:
            for value in dict.fromkeys(filter(None, map(trait, system.runs))):
                groups[value].append(system.name)
        if len(groups) > 1:
            listing = "; ".join(f"{value} ({_some(names)})" for value, names in groups.items())
            warnings.append(f"The runs used different {what} do not compare: {listing[:600]}.")
    if unfinished := [system.name for system in systems if system.status != "finished"]:
        warnings.append(f"Not finished: {_some(unfinished)}.")
    return warnings


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def differing_settings(systems: Sequence[System]) -> tuple[list[str], dict[str, list[Any]]]:
    """The keys that differ between systems, and each system's values."""
    settings = {system.name: system.runs[0].settings() for system in systems if system.runs}
    every = dict.fromkeys(key for each in settings.values() for key in each)
    keys = [key for key in every if len({repr(each.get(key)) for each in settings.values()}) > 1]
    return keys, {name: [each.get(key) for key in keys] for name, each in settings.items()}
