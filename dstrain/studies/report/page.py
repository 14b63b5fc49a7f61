"""`report.html`: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from dstrain.corpus.lines import read_lines
from dstrain.studies.report.plots import Plot
from dstrain.studies.report.results import System
from dstrain.studies.report.rows import Row, differing_settings
from dstrain.studies.report.tables import caption, cells

_SAMPLE_SENTENCES, _SAMPLE_SYSTEMS = 8, 12


def as_html(
    title: str,
    systems: Sequence[System],
    rows: Sequence[Row],
    plots: Mapping[str, Plot],
    warnings: Sequence[str],
) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    heading, *body = cells(rows)
    keys, settings = differing_settings(systems)
    return environment.get_template("page.html").render(
        title=title,
        warnings=warnings,
        heading=heading,
        rows=zip(body, (row["status"] for row in rows), strict=True),
        caption=caption(rows),
        plots={plot.title: base64.b64encode(plot.files["svg"]).decode() for plot in plots.values()},
        keys=keys,
        settings=settings,
        samples=_samples(systems),
    )


def _samples(systems: Sequence[System]) -> list[dict[str, Any]]:
    """Evenly spaced sentences of the first test set, as the first systems translate them."""
    scored = [(each.name, run) for each in systems for run in each.runs[:1] if run.scores]
    if not scored:
        return []
    first = scored[0][1]
    same = [(name, run) for name, run in scored if run.test_set == first.test_set]
    files = [("Source", f"{first.prefix}.source"), ("Reference", f"{first.prefix}.reference")]
    files += [(name, f"{run.prefix}.output") for name, run in same[:_SAMPLE_SYSTEMS]]
    texts = [(name, list(read_lines(Path(f"{path}.txt")))) for name, path in files]
    count = len(texts[0][1])
    return [
        {"number": at + 1, "lines": [(name, lines[at]) for name, lines in texts]}
        for at in range(0, count, -(-count // _SAMPLE_SENTENCES))
    ]
