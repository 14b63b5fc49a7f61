"""`dstrain report`: write the files, then send MLflow what it lacks."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from dstrain.errors import UserError
from dstrain.files import Paths, as_list, staged
from dstrain.messages import log, printable
from dstrain.runs import RunFolder
from dstrain.studies import control
from dstrain.studies.folder import StudyFolder, find_results
from dstrain.studies.mirror import is_tracked, sender_of
from dstrain.studies.report import plots, tables
from dstrain.studies.report.page import as_html
from dstrain.studies.report.results import read_systems
from dstrain.studies.report.rows import default_target, make_rows, warnings_about
from dstrain.studies.sender import StudySender
from dstrain.tracking.client import Client, describe_problem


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
    given = as_list(folders)
    for folder in given or ["an empty list"]:
        if not find_results(folder):
            raise UserError(f"There is no run or study in {folder}.")
    if target_bleu is not None and not (math.isfinite(target_bleu) and target_bleu > 0):
        raise UserError("--target-bleu must be above 0.")
    found = find_results(given)
    studies = {each: each.read() for each in found if isinstance(each, StudyFolder)}
    out = Path(out or (given[0] if len(given) == 1 else "."))
    systems = read_systems(found)
    stated = next((record.target_bleu for record in studies.values()), None)
    rows = make_rows(systems, target_bleu or stated or default_target(systems))
    warnings, drawn = list(map(printable, warnings_about(systems))), plots.draw(systems, rows)
    title = ", ".join(record.name for record in studies.values()) or "Runs compared"
    page = partial(as_html, title, systems, rows, drawn, warnings)
    texts = {
        "report.csv": tables.as_csv(rows),
        "report.md": tables.as_markdown(rows),
        "report.tex": tables.as_latex(rows),
        "report.html": page(True),
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        f"plots/{name}.{kind}": content
        for name, plot in drawn.items()
        for kind, content in plot.files.items()
    }
    _write(out, files)
    for warning in warnings:
        log.warning(warning)
    log.info("The report is %s, with CSV, Markdown and LaTeX beside it.", out / "report.html")
    _send(found, files, page)
    table = tables.as_text(rows)
    for study, record in studies.items() if check else []:
        control.raise_if_incomplete(record, control.job_states(study, record), table)
    return {"rows": rows, "table": table, "warnings": warnings}


def _write(folder: Path, files: dict[str, bytes]) -> None:
    (folder / "plots").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "plots" / ".lock"):
        for name, content in files.items():
            with staged(folder / name) as staging:
                staging.write_bytes(content)


def _send(
    found: Sequence[RunFolder | StudyFolder], files: dict[str, bytes], page: Callable[[bool], str]
) -> None:
    senders = [sender_of(each) for each in found if is_tracked(each)]
    if not senders:
        return
    try:
        client = Client()
        for sender in senders:
            sender.send(client)
        if len(found) == 1 and isinstance(sender, StudySender):
            if client.database is None and not sender.folder.read().sends_text:
                # The corpus is licensed: its sentences leave this machine only if the user asks.
                files = files | {"report.html": page(False).encode()}
            with tempfile.TemporaryDirectory() as folder:
                _write(Path(folder), files)
                Path(folder, "plots", ".lock").unlink(missing_ok=True)
                client.mlflow.log_artifacts(sender.parent.info.run_id, folder)
    except Exception as error:  # Whatever MLflow raises, the report stands.
        log.warning("MLflow lacks part of this (%s). Run it again later.", describe_problem(error))
