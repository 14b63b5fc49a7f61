"""The rows as CSV, and as one table for the terminal, Markdown, LaTeX and the page."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from tabulate import tabulate

from dstrain.messages import printable
from dstrain.studies.report.rows import Row

_COLUMNS = {
    "system": ("System", "{system}"),
    "status": ("Status", "{status}"),
    "bleu": ("BLEU", "{bleu:.2f}"),
    "bleu_low": ("95% interval", "{bleu_low:.1f} to {bleu_high:.1f}"),
    "bleu_std": ("SD of seeds", "{bleu_std:.2f} (n={seeds})"),
    "p_value": ("p", "{p_value:.3f}"),
    "chrf": ("chrF", "{chrf:.1f}"),
    "tokens_per_second": ("Tokens/s", "{tokens_per_second:,.0f}"),
    "peak_memory_gb": ("Peak GB", "{peak_memory_gb:.2f}"),
    "pretraining_hours": ("Pretraining h", "{pretraining_hours:.3f}"),
    "translation_hours": ("Translation h", "{translation_hours:.3f}"),
    "device_hours": ("Device h", "{device_hours:.3f}"),
    "cost": ("Cost", "{cost:,.4f}"),
    "hours_to_target": ("h to target", "{hours_to_target:.3f}"),
    "paper_bleu": ("Paper", "{paper_bleu:.2f}"),
}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {char: f"\\{char}" for char in "&%$#_{}"}


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows({key: _for_spreadsheet(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _for_spreadsheet(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such a cell as a formula.
        return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)
    return float(f"{value:.6g}") if isinstance(value, float) else value


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The heading, then the rows, without the columns that say nothing."""
    shown = [key for key in _COLUMNS if any(row[key] not in (None, 0, "finished") for row in rows)]
    body = [
        ["" if row[key] is None else _cell(key, row) for key in dict.fromkeys(["system", *shown])]
        for row in rows
    ]
    return [[_COLUMNS[key][0] for key in dict.fromkeys(["system", *shown])], *body]


def _cell(key: str, row: Row) -> str:
    if key.endswith(("hours", "target", "cost")) and row[key] >= 1:
        return f"{row[key]:,.{2 if row[key] < 100 else 0}f}"
    return printable(_COLUMNS[key][1].format(**row))


def caption(rows: Sequence[Row]) -> list[str]:
    splits = " or ".join(dict.fromkeys(row["split"] for row in rows if row["split"]))
    signatures = "; ".join(dict.fromkeys(row["signature"] for row in rows if row["signature"]))
    lines = [f"Scores: {splits}." + f" {signatures}" * bool(signatures)] if splits else []
    if any(row["p_value"] is not None for row in rows):
        lines.append(f"p: paired bootstrap over sentences, against {rows[0]['system']}.")
    if target := rows[0]["target_bleu"]:
        lines.append(f"Target: the first validation with a dev BLEU of {target:.2f} or more.")
    lines += [f"{row['system']}: {row['status']}. {row['note']}" for row in rows if row["note"]]
    return list(map(printable, lines))


def _table(rows: Sequence[Row], style: str, escape: Callable[[str], str]) -> str:
    heading, *body = ([escape(cell) for cell in line] for line in cells(rows))
    alignment = ["left", *["right"] * (len(heading) - 1)]
    return tabulate(body, heading, style, disable_numparse=True, colalign=alignment)


def as_text(rows: Sequence[Row]) -> str:
    return "\n".join([_table(rows, "simple", str), *caption(rows)])


def as_markdown(rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", text)

    return "\n\n".join([_table(rows, "pipe", escape), *map(escape, caption(rows))]) + "\n"


def as_latex(rows: Sequence[Row]) -> str:
    table = _table(rows, "latex_raw", lambda text: text.translate(str.maketrans(_LATEX)))
    return "\n".join([*(f"% {line}" for line in caption(rows)), table, ""])
