"""What a release has stored opens, whole, in this one. `stored/format-1` is from c61f238."""

import json
import shutil
from contextlib import nullcontext

import pytest
from support import ROOT, metrics, read_pairs
from taping import taped

import dstrain
from dstrain.cli.main import main
from dstrain.decoding.translator import SEARCHES

STORED = ROOT / "tests" / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def test_a_corpus_gives_its_pairs(stored, capfd):
    assert main(["show", str(stored / "data")]) == 0
    shown = [line.split("\t") for line in capfd.readouterr().out.splitlines()]
    assert shown[:3] == EXPECTED["pairs"]
    assert set(map(tuple, shown)) == set(read_pairs(stored / "text" / "train"))


@pytest.mark.parametrize("name", ["translate", "mask-predict"])
def test_a_model_translates_as_it_did(stored, name):
    sources = [source for source, _ in read_pairs(stored / "text" / "test")]
    translator = dstrain.Translator.load(stored / name)
    # The search that wrote them, which is no longer Mask-Predict's default.
    translator.search = SEARCHES["beam" if name == "translate" else name]
    assert translator.translate(sources) == EXPECTED["runs"][name]["translations"]


@pytest.mark.parametrize(("config", "device"), [("zero0_fp32", nullcontext), ("zero1_fp32", taped)])
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_checkpoint_continues_as_it_would_have(stored, name, config, device):
    run = EXPECTED["runs"][name]
    settings = run["settings"] | {"train.max_steps": 156, "log.every_steps": 1}
    with device():
        dstrain.train(
            run["recipe"],
            data=stored / "data",
            out=stored / name,
            ds_config=config,
            overrides=settings,
        )
    assert metrics(stored / name)[-6:] == pytest.approx(run["next_losses"], abs=1e-4)


def test_a_study_reports_its_score(stored):
    (stored / "study" / "report.csv").unlink()
    assert main(["report", str(stored / "study")]) == 0
    assert "21.68" in (stored / "study" / "report.csv").read_text("utf-8")


def test_a_study_has_nothing_left_to_run(stored):
    splits = {split: stored / "text" / split for split in ("train", "dev", "test")}
    corpus = {"src": "zh", "tgt": "ja", **splits}
    result = dstrain.study(stored / "study.yaml", out=stored / "study", dry_run=True, **corpus)
    assert [stage["state"] for stage in result["stages"]] == ["done"] * 3
