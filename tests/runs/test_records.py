"""A record reads back as it was stored, cheaply, and a damaged one is named."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT, refusal

import dstrain
from dstrain.runs.records import EvaluationRecord, RunRecord, Summary, UsageRecord
from dstrain.studies.folder import Record

STORED = ROOT / "tests" / "stored" / "format-1"
KINDS = [RunRecord, Summary, UsageRecord, EvaluationRecord, Record]


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_record_keeps_its_fields_and_gains_none(kind, tmp_path):
    paths = list(STORED.rglob(kind.file_name))
    assert paths
    for path in paths:
        kind.read(path.parent).write(tmp_path)
        stored, written = (json.loads(x.read_text()) for x in (path, tmp_path / kind.file_name))
        # A study's record is always written whole.
        assert written == stored | ({"place": {}} if kind is Record else {})


@pytest.mark.parametrize("damage", ['{"format": 1', '{"format": 1, "hours": "many"}', "[]"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_record_is_named(kind, damage, tmp_path):
    (path := tmp_path / kind.file_name).write_text(damage)
    with pytest.raises(dstrain.UserError, match="is damaged") as caught:
        kind.read(tmp_path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("run.json", '"width": 8', '"width": "wide"'), ("metrics.jsonl", '"dev_loss":', "")],
)
def test_a_report_names_a_damaged_recipe_or_line(name, old, new, tmp_path, capfd):
    path = shutil.copytree(STORED / "translate", tmp_path / "run") / name
    path.write_text(path.read_text().replace(old, new))
    assert f"{path} is damaged" in refusal(capfd, "report", path.parent)


def test_reading_imports_neither_torch_nor_an_outside_objective(tmp_path):
    record = RunRecord.read(STORED / "translate")
    record.recipe["objective"] = {"name": "this:Objective", "penalty": 0.5}
    record.write(tmp_path)
    script = f"""
import sys
from dstrain.runs.folder import RunFolder, RunRecord
assert RunRecord.read(RunFolder({str(tmp_path)!r}).path).settings.objective.penalty == 0.5
assert not {{"torch", "this"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
