"""Writing a report's files, over none but those of an earlier report."""

import re
import zlib
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import checksum, lock, staged
from dstrain.runs.records import Stored

# How a report that has no record of its checksums is known. Its plots go with its page.
_UNRECORDED = {
    "report.csv": rb"system,status,seeds,bleu,bleu_low,",
    "report.md": rb"\| System +\|.*\n\|:-",
    "report.tex": rb"(% .*\n)*\\begin\{tabular\}\{lr*\}\n\\hline\n System ",
    "report.html": rb"(?s)<!doctype html>.*default-src 'none'.*<table id=\"results\">",
}


class _Written(Stored):
    file_name = "plots/.report.json"
    checksums: dict[str, list[int | None]]


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    if not _Written.read(folder):
        # Before anything is made, so that a refusal leaves no trace.
        _replaced(folder, files)
    (folder / "plots").mkdir(parents=True, exist_ok=True)
    with lock(folder / "plots" / ".lock"):
        old = _replaced(folder, files)
        # Old and new are both noted first, so that a crash leaves no file that seems foreign.
        both = {name: [old.get(name), zlib.crc32(content)] for name, content in files.items()}
        _Written(checksums=both).write(folder)
        for name, content in files.items():
            with staged(folder / name) as staging:
                staging.write_bytes(content)


def _replaced(folder: Path, files: dict[str, bytes]) -> dict[str, int]:
    """The checksums of the files that are there, all of which must be as dstrain wrote them."""
    found = {name: checksum(folder / name) for name in files if (folder / name).exists()}
    if written := _Written.read(folder):
        ours = {name for name in found if found[name] in written.checksums.get(name, [])}
    else:
        ours = {
            name
            for name in found.keys() & _UNRECORDED.keys()
            if re.match(_UNRECORDED[name], (folder / name).read_bytes())
        }
        ours |= {name for name in found if name.startswith("plots/") and "report.html" in ours}
        ours = ours if ours & {"report.csv", "report.html"} else set()
    if foreign := found.keys() - ours:
        raise UserError(
            f"The report would replace {folder / min(foreign)}, which dstrain did not write, or "
            "which has been edited. Move it, or use `dstrain report` with another --out."
        )
    return found
