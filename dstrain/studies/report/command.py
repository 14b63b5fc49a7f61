"""`dstrain report`: write the files, then send MLflow what it lacks."""

import math
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.messages import log, printable
from dstrain.studies import control
from dstrain.studies.folder import StudyFolder, find_results
from dstrain.studies.mirror import mirror
from dstrain.studies.report import plots, tables
from dstrain.studies.report.comparisons import find_comparisons
from dstrain.studies.report.files import write_files
from dstrain.studies.report.page import as_html
from dstrain.studies.report.rows import make_rows, warnings_about
from dstrain.studies.report.systems import read_systems
from dstrain.tracking.address import jobs_write_to_mlflow


def report(
    folders: Paths,
    *,
    out: str | Path | None = None,
    target_bleu: float | None = None,
    check: bool = False,
) -> dict[str, Any]:
    """Compare the studies and runs in `folders`. Returns the `rows`, `table` and `warnings`.

    With `check`, a study that is not complete is an error, once its report is written.
    """
    result = write_report(folders, out, target_bleu)
    if jobs_write_to_mlflow():
        send(folders)
    for found in find_results(folders) if check else []:
        if isinstance(found, StudyFolder):
            control.raise_if_incomplete(found, result["table"])
    return result


def write_report(
    folders: Paths, out: str | Path | None = None, target_bleu: float | None = None
) -> dict[str, Any]:
    given = as_list(folders)
    for folder in given or ["an empty list"]:
        if not find_results(folder):
            raise UserError(f"There is no run or study in {folder}.")
    if target_bleu is not None and not (math.isfinite(target_bleu) and target_bleu > 0):
        raise UserError("--target-bleu must be above 0.")
    found = find_results(given)
    studies = [each.read() for each in found if isinstance(each, StudyFolder)]
    out = Path(out or (given[0] if len(given) == 1 else "."))
    systems = read_systems(found)
    stated = next((record.target_bleu for record in studies), None)
    comparisons = find_comparisons(systems)
    rows = make_rows(systems, comparisons, target_bleu or stated)
    warnings = list(map(printable, warnings_about(systems, comparisons)))
    table, drawn = tables.make_table(rows, comparisons), plots.draw(systems, rows)
    title = ", ".join(record.name for record in studies) or "Runs compared"
    texts = {
        "report.csv": tables.as_csv(rows),
        "report.md": tables.as_markdown(table),
        "report.tex": tables.as_latex(table),
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        f"plots/{name}.{kind}": content
        for name, plot in drawn.items()
        for kind, content in plot.files.items()
    }
    # Last, so that the others are there for whoever sees it.
    files["report.html"] = as_html(title, systems, comparisons, table, drawn, warnings).encode()
    write_files(out, files)
    for warning in warnings:
        log.warning(warning)
    log.info("The report is %s, with CSV, Markdown and LaTeX beside it.", out / "report.html")
    return {"rows": rows, "table": tables.as_text(table), "warnings": warnings}


def send(folders: Paths) -> None:
    try:
        mirror(folders)
    except UserError as error:
        log.warning("%s `dstrain mirror` sends it later.", error)
