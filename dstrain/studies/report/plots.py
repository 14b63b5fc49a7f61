"""The report's figures, as SVG for the page and PDF for a paper."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from dstrain.base.messages import printable
from dstrain.studies.report.rows import Row
from dstrain.studies.report.systems import System

# More curves or bars than this cannot be told apart.
MOST_SHOWN = 20
_PHASES = {
    "time_forward": "forward",
    "time_backward": "backward",
    "time_update": "reduction and optimiser",
    "data_wait": "waiting for data",
}
_STYLE: Any = {
    "text.parse_math": False,
    # Text stays text in an SVG, so that the browser finds a font for any script.
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_COLOURS = [*matplotlib.colormaps["tab20"].colors[::2], *matplotlib.colormaps["tab20"].colors[1::2]]  # type: ignore[attr-defined]


class Plot(NamedTuple):
    title: str
    files: dict[str, bytes]


def draw(systems: Sequence[System], rows: Sequence[Row]) -> dict[str, Plot]:
    started = [number for number, system in enumerate(systems) if system.runs]
    best = sorted(started, key=lambda number: -(rows[number]["bleu"] or 0))[:MOST_SHOWN]
    shown = [systems[number] for number in sorted(best)]
    # Only curves of one dev set compare.
    alike = [systems[number] for number in sorted(best) if rows[number]["dev_set"] == 1]
    which = f" (the best {MOST_SHOWN})" * (len(started) > MOST_SHOWN)
    # Without a price, device-hours stand for cost.
    cost = (
        ("cost", "Cost") if any(row["cost"] for row in rows) else ("device_hours", "Device-hours")
    )
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {
            "bleu-time": (f"BLEU against time{which}", _curves(alike, "hours", "Hours")),
            "bleu-cost": (f"BLEU against cost{which}", _curves(alike, *cost)),
            "frontier": ("The cost-quality frontier", _frontier(rows, *cost)),
            "step-time": (f"Where a step's time goes{which}", _step_times(shown)),
        }
        return {name: Plot(title, _files(figure)) for name, (title, figure) in figures.items()}


def _files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for kind in ("svg", "pdf"):
        content = io.BytesIO()
        figure.savefig(content, format=kind)
        figure.set_layout_engine("none")
        files[kind] = content.getvalue()
    return files


def _axes(x: str, y: str, height: float = 3.6) -> tuple[Figure, Any]:
    figure = Figure((6.6, height), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    # Small costs make long labels, which would overlap.
    axes.locator_params(axis="x", nbins=5)
    return figure, axes


def _short(name: str) -> str:
    return "\n".join(textwrap.wrap(printable(name), 32, max_lines=2))


def _curves(systems: Sequence[System], figure_name: str, label: str) -> Figure:
    figure, axes = _axes(f"{label}, pretraining included", "Dev BLEU", max(3.6, len(systems) / 4))
    lines = {}
    for system, colour in zip(systems, _COLOURS, strict=False):
        for run in system.runs:
            inherited = getattr(run.inherited, figure_name)
            spent = [line[figure_name] + inherited for line in run.validations]
            bleus = [line["dev_bleu"] for line in run.validations]
            (lines[system.name],) = axes.plot(spent, bleus, ".-", color=colour, linewidth=1.2)
    axes.set_xlim(left=0)
    if lines:
        figure.legend(lines.values(), list(map(_short, lines)), loc="outside right upper")
    return figure


def frontier(rows: Sequence[Row], cost: str) -> list[Row]:
    """The finished systems that nothing as cheap matches, cheapest first."""
    kept: list[Row] = []
    for row in sorted(_scored(rows), key=lambda row: (row[cost], -row["bleu"])):
        if not kept or row["bleu"] > kept[-1]["bleu"]:
            kept.append(row)
    return kept


def _scored(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["status"] == "finished" and row["bleu"] is not None]


def _frontier(rows: Sequence[Row], cost: str, label: str) -> Figure:
    figure, axes = _axes(f"{label}, pretraining included", "BLEU")
    scored, best = _scored(rows), frontier(rows, cost)
    axes.plot([row[cost] for row in scored], [row["bleu"] for row in scored], "o", color="#999")
    axes.step([row[cost] for row in best], [row["bleu"] for row in best], "o-", where="post")
    for row in scored if len(scored) <= MOST_SHOWN // 2 else best[-MOST_SHOWN:]:
        place = {"xytext": (5, 4), "textcoords": "offset points", "fontsize": 8}
        axes.annotate(_short(row["system"]), (row[cost], row["bleu"]), **place)
    axes.margins(0.15)
    axes.set_xlim(left=0)
    return figure


def _step_times(systems: Sequence[System]) -> Figure:
    timed = [system for system in systems if "time_forward" in system.runs[0].rates]
    figure, axes = _axes("Share of a step, %", "", max(3.6, 1 + len(timed) / 3))
    left = [0.0] * len(timed)
    for key, label in (*_PHASES.items(), (None, "other")):
        shares = [
            100 * system.runs[0].rates[key] if key else max(0, 100 - before)
            for system, before in zip(timed, left, strict=True)
        ]
        axes.barh(range(len(timed)), shares, left=left, label=label)
        left = [before + share for before, share in zip(left, shares, strict=True)]
    axes.set_yticks(range(len(timed)), [_short(system.name) for system in timed])
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=3)
    return figure
