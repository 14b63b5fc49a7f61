"""`dstrain report`: write the files, then send MLflow what it lacks."""

import math
from pathlib import Path
from typing import Any

from filelock import FileLock

from dstrain.errors import UserError
from dstrain.files import Paths, as_list, staged
from dstrain.messages import log, printable
from dstrain.studies import control
from dstrain.studies.folder import StudyFolder, find_results
from dstrain.studies.mirror import mirror
from dstrain.studies.report import plots, tables
from dstrain.studies.report.page import as_html
from dstrain.studies.report.results import read_systems
from dstrain.studies.report.rows import default_target, make_rows, warnings_about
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
    rows = make_rows(systems, target_bleu or stated or default_target(systems))
    warnings, drawn = list(map(printable, warnings_about(systems))), plots.draw(systems, rows)
    title = ", ".join(record.name for record in studies) or "Runs compared"
    texts = {
        "report.csv": tables.as_csv(rows),
        "report.md": tables.as_markdown(rows),
        "report.tex": tables.as_latex(rows),
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        f"plots/{name}.{kind}": content
        for name, plot in drawn.items()
        for kind, content in plot.files.items()
    }
    # Last, so that the others are there for whoever sees it.
    files["report.html"] = as_html(title, systems, rows, drawn, warnings).encode()
    _write(out, files)
    for warning in warnings:
        log.warning(warning)
    log.info("The report is %s, with CSV, Markdown and LaTeX beside it.", out / "report.html")
    return {"rows": rows, "table": tables.as_text(rows), "warnings": warnings}


def _write(folder: Path, files: dict[str, bytes]) -> None:
    (folder / "plots").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "plots" / ".lock"):
        for name, content in files.items():
            with staged(folder / name) as staging:
                staging.write_bytes(content)


def send(folders: Paths) -> None:
    try:
        mirror(folders)
    except UserError as error:
        log.warning("%s `dstrain mirror` sends it later.", error)
