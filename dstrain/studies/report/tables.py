"""The rows as CSV, and as one table for the terminal, Markdown, LaTeX and the page."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from dstrain.base.messages import printable
from dstrain.studies.report.comparisons import Comparison
from dstrain.studies.report.rows import Row, some

_COLUMNS = {
    "system": ("System", "{system}"),
    "status": ("Status", "{status}"),
    "bleu": ("BLEU", "{bleu:.2f}"),
    "bleu_low": ("95% interval", "{bleu_low:.1f} to {bleu_high:.1f}"),
    "bleu_std": ("SD of seeds", "{bleu_std:.2f} (n={seeds})"),
    "p_value": ("p", "{p_value:.3f}"),
    "chrf": ("chrF", "{chrf:.1f}"),
    "dev_bleu": ("Dev BLEU", "{dev_bleu:.2f}"),
    "dev_set": ("Dev set", "{dev_set}"),
    "tokens_per_second": ("Tokens/s", "{tokens_per_second:,.0f}"),
    "peak_memory_gb": ("Peak GB", "{peak_memory_gb:.2f}"),
    "pretraining_hours": ("Pretraining h", "{pretraining_hours:.3f}"),
    "translation_hours": ("Translation h", "{translation_hours:.3f}"),
    "device_hours": ("Device h", "{device_hours:.3f}"),
    "cost": ("Cost", "{cost:,.4f}"),
    "hours_to_target": ("h to target", "{hours_to_target:.3f}"),
    "paper_bleu": ("Paper", "{paper_bleu:.2f}"),
}
_ORIGIN = (
    "{system} descends from {origin} (revision: {origin_revision}; licence: {origin_licence})."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {char: f"\\{char}" for char in "&%$#_{}"}


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    lines = [list(rows[0]), *([row[key] for key in rows[0]] for row in rows)]
    csv.writer(text).writerows(map(_for_spreadsheet, line) for line in lines)
    return text.getvalue()


def _for_spreadsheet(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such a cell as a formula.
        return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)
    return float(f"{value:.6g}") if isinstance(value, float) else value


@dataclass
class Table:
    """The heading and the rows, without the columns that say nothing, and what they mean."""

    heading: list[str]
    body: list[list[str]]
    caption: list[str]


def make_table(rows: Sequence[Row], comparisons: Sequence[Comparison]) -> Table:
    # Beside a test set, validation's BLEU stands for the dev set.
    shown = [*comparisons[:1], *(each for each in comparisons[1:] if each.first.split != "dev")]
    columns = []
    for key, (title, _) in _COLUMNS.items():
        if key == "dev_bleu":
            for each in shown[1:]:
                columns += [(f"BLEU {each.name}", f"{each.name}/", "bleu")]
                columns += [(f"p {each.name}", f"{each.name}/", "p_value")]
        columns += [(title + f" {shown[0].name}" if key == "bleu" and shown else title, "", key)]
    heading, cells = [], []
    for title, prefix, key in columns:
        values = {row[prefix + key] for row in rows} - {None}
        is_idle = not values - {0, "finished"} and not (values and key.endswith("bleu"))
        if key == "system" or not (is_idle or (key == "dev_set" and len(values) == 1)):
            heading.append(printable(title))
            cells.append([_cell(key, _under(prefix, row)) for row in rows])
    return Table(heading, list(map(list, zip(*cells, strict=True))), _caption(rows, shown))


def _under(prefix: str, row: Row) -> Row:
    return {key.removeprefix(prefix): row[key] for key in row if key.startswith(prefix)}


def _cell(key: str, row: Row) -> str:
    if row[key] is None:
        return ""
    if key == "bleu" and row["also_in_train"]:
        return f"{row[key]:.2f} ({row['also_in_train']:,} also in train)"
    if key.endswith(("hours", "target", "cost")) and row[key] >= 1:
        return f"{row[key]:,.{2 if row[key] < 100 else 0}f}"
    return printable(_COLUMNS[key][1].format(**row))


def _caption(rows: Sequence[Row], shown: Sequence[Comparison]) -> list[str]:
    lines = []
    for each in shown:
        first, searches = each.first, defaultdict(list)
        for number in each.members:
            searches[rows[number][f"{each.name}/search"]].append(rows[number]["system"])
        search = "; ".join(
            text + f" ({some(names)})" * (len(searches) > 1) for text, names in searches.items()
        )
        lines.append(
            f"{each.name}: {first.figures.sentences:,} sentences of "
            f"{Path(first.evaluation.data).name} (text {first.text[:6]}); {search}; "
            f"{first.figures.signature}"
        )
    if any(row["dev_bleu"] is not None for row in rows):
        mean = ", as a mean over a model's directions" * any("dev_bleu_" in key for key in rows[0])
        lines.append(f"{'Dev BLEU' if shown else 'BLEU, dev BLEU'}: the best validation{mean}.")
        lines[-1] += " Its search is greedy, unless the recipe says otherwise."
    if len({row["dev_set"] for row in rows} - {None}) > 1:
        lines.append("Dev sets may differ. Hours to target and the curves are for dev set 1 only.")
    if any(row[key] is not None for row in rows for key in row if key.endswith("p_value")):
        has_one = not any(each.baseline for each in shown)
        against = rows[0]["system"] if has_one else "the first system of each direction"
        lines.append(f"p: paired bootstrap over sentences, against {against}.")
    if target := rows[0]["target_bleu"]:
        lines.append(f"Target: the first validation with a dev BLEU of {target:.2f} or more.")
    lines += [_ORIGIN.format(**row) for row in rows if row["origin"]]
    lines += [f"{row['system']}: {row['status']}. {row['note']}" for row in rows if row["note"]]
    return list(map(printable, lines))


def _laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    heading, *body = (list(map(escape, line)) for line in (table.heading, *table.body))
    alignment = ["left", *["right"] * (len(heading) - 1)]
    return tabulate(body, heading, style, disable_numparse=True, colalign=alignment)


def as_text(table: Table) -> str:
    return "\n".join([_laid_out(table, "simple", str), *table.caption])


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", text)

    return "\n\n".join([_laid_out(table, "pipe", escape), *map(escape, table.caption)]) + "\n"


def as_latex(table: Table) -> str:
    body = _laid_out(table, "latex_raw", lambda text: text.translate(str.maketrans(_LATEX)))
    return "\n".join([*(f"% {line}" for line in table.caption), body, ""])
