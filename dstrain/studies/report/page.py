"""`report.html`: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from dstrain.corpus.lines import read_lines
from dstrain.studies.report.comparisons import Comparison
from dstrain.studies.report.plots import Plot
from dstrain.studies.report.rows import differing_settings
from dstrain.studies.report.systems import System
from dstrain.studies.report.tables import Table

_SAMPLE_SENTENCES, _SAMPLE_SYSTEMS = 8, 12


def as_html(
    title: str,
    systems: Sequence[System],
    comparisons: Sequence[Comparison],
    table: Table,
    plots: Mapping[str, Plot],
    warnings: Sequence[str],
) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    keys, settings = differing_settings(systems)
    return environment.get_template("page.html").render(
        title=title,
        warnings=warnings,
        table=table,
        rows=zip(table.body, (system.status for system in systems), strict=True),
        plots={plot.title: base64.b64encode(plot.files["svg"]).decode() for plot in plots.values()},
        keys=keys,
        settings=settings,
        samples=_samples(systems, comparisons[0]) if comparisons else [],
    )


def _samples(systems: Sequence[System], comparison: Comparison) -> list[dict[str, Any]]:
    """Evenly spaced sentences of a test set, as the first systems translate them."""
    files = [(x.title(), comparison.first.file(f"{x}.txt")) for x in ("source", "reference")]
    files += [
        (systems[number].name, seeds[0].file("output.txt"))
        for number, seeds in list(comparison.members.items())[:_SAMPLE_SYSTEMS]
    ]
    texts = [(name, list(read_lines(path))) for name, path in files]
    count = len(texts[0][1])
    return [
        {"number": at + 1, "lines": [(name, lines[at]) for name, lines in texts]}
        for at in range(0, count, -(-count // _SAMPLE_SENTENCES))
    ]
