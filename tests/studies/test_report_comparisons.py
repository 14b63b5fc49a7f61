"""A report compares like with like, says which, and replaces only its own files."""

import json
import shutil
from pathlib import Path

import pytest
from study_support import report_rows
from support import read_pairs, refusal, train_tiny, write_pairs

import dstrain
from dstrain.studies.report import command

STORED = Path(__file__).parents[1] / "stored" / "format-1"
CORPUS = {"src": "zh", "tgt": "ja"} | {x: STORED / "text" / x for x in ("train", "dev")}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(command.plots, "draw", lambda *_: {})


@pytest.fixture
def runs(tmp_path):
    for name in ("a", "b"):
        shutil.copytree(STORED / "translate", tmp_path / "runs" / name)
    return tmp_path / "runs"


@pytest.fixture(scope="module")
def two_tests(tmp_path_factory):
    """Three of the test set `seen`'s pairs are training pairs."""
    folder, test = tmp_path_factory.mktemp("two"), STORED / "text" / "test"
    seen = write_pairs(folder / "seen", read_pairs(CORPUS["train"])[:3] + read_pairs(test)[:2])
    tests = {"news.1": test, "seen": seen}
    dstrain.prepare(
        out=folder / "data", vocab=STORED / "data", test=tests, keep_overlap=True, **CORPUS
    )
    return folder / "data"


def bleu(run, data, split="test", **search):
    return dstrain.evaluate(run, data=data, **{"beam": 1} | search)["splits"][split]["bleu"]


def test_each_test_set_has_its_columns_and_its_overlap(runs, two_tests, tmp_path):
    data = shutil.copytree(two_tests, tmp_path / "data")
    splits = dstrain.evaluate(runs / "a", data=data, beam=1)["splits"]
    assert list(splits) == ["dev", "test.news.1", "test.seen"]
    for asked, chosen in (("seen", ["test.seen"]), ("test", ["test.news.1", "test.seen"])):
        found = dstrain.evaluate(runs / "b", data=data, beam=1, split=asked)
        assert list(found["splits"]) == chosen
    shutil.rmtree(data)
    found = dstrain.report(runs)
    for row in found["rows"]:
        assert row["bleu"] == row["news.1/bleu"] == splits["test.news.1"]["bleu"]
        assert row["seen/bleu"] == splits["test.seen"]["bleu"] != row["bleu"]
        assert (row["also_in_train"], row["seen/also_in_train"]) == (0, 3)
        assert row["dev_bleu"] == dstrain.report(runs / "a")["rows"][0]["dev_bleu"] > 0
    assert f"{row['seen/bleu']:.2f} (3 also in train)" in found["table"]


def test_a_later_evaluation_of_another_kind_displaces_nothing(runs, two_tests):
    shared = [bleu(runs / name, STORED / "data") for name in ("a", "b")]
    wider = bleu(runs / "b", STORED / "data", beam=4)
    bleu(runs / "a", two_tests, "test.seen")
    found = dstrain.report(runs)
    assert [row["bleu"] for row in found["rows"]] == shared
    assert [row["test (2)/bleu"] for row in found["rows"]] == [None, wider]
    assert all("beam=1" in row["search"] for row in found["rows"])
    assert "test: 8 sentences of data" in found["table"] and "beam=4" in found["table"]


def test_unlike_scores_never_share_a_column(runs):
    shutil.copytree(runs / "a", runs / "unscored")
    shutil.copytree(STORED / "mask-predict", runs / "parallel")
    bleu(runs / "a", STORED / "data")
    bleu(runs / "b", STORED / "data", beam=2)
    bleu(runs / "parallel", STORED / "data", beam=None)
    rows = dstrain.report(runs)["rows"]
    assert [row["split"] for row in rows] == ["test", None, "test", None]
    assert [row["p_value"] is None for row in rows] == [True, True, False, True]
    assert rows[3]["bleu"] is None and rows[3]["dev_bleu"] > 0


def test_hours_to_target_are_of_one_dev_text_in_any_vocabulary(tmp_path):
    other = {"dev": STORED / "text" / "test"}
    for name, options in {"a": {}, "b": {"vocab_size": 540}, "c": other}.items():
        dstrain.prepare(out=tmp_path / name, **CORPUS | {"vocab_size": 520} | options)
        run = tmp_path / "runs" / name
        train_tiny(tmp_path / name, run, {"train.max_steps": 1})
        with (run / "metrics.jsonl").open("a") as stream:
            print(json.dumps({"step": 1, "dev_bleu": 50, "hours": 2}), file=stream)
    rows = dstrain.report(tmp_path / "runs")["rows"]
    assert [(row["dev_set"], row["hours_to_target"]) for row in rows] == [(1, 2), (1, 2), (2, None)]


def test_a_stored_study_reports_its_scores_and_its_overlap(tmp_path):
    study = shutil.copytree(STORED / "study", tmp_path / "study")
    before = report_rows(study)["plain"]
    dstrain.report(study)
    assert before.items() <= report_rows(study)["plain"].items()
    (manifest,) = study.glob("data/*/manifest.json")
    manifest.write_text(manifest.read_text().replace('"also_in_train": 0', '"also_in_train": 5'))
    assert "21.68 (5 also in train)" in dstrain.report(study)["table"]


@pytest.mark.parametrize("name", ["report.md", "report.csv", "report.tex", "report.html"])
def test_a_users_file_is_never_replaced(runs, name, capfd):
    (runs / name).write_text("mine")
    assert name in refusal(capfd, "report", runs)
    assert {path.name for path in runs.iterdir()} == {"a", "b", name}
    (runs / name).unlink()
    dstrain.report(runs)
    (runs / "plots" / ".report.json").unlink()
    dstrain.report(runs)
    dstrain.report(runs, target_bleu=1)
    (runs / name).write_bytes(edited := (runs / name).read_bytes() + b"My notes.")
    assert name in refusal(capfd, "report", runs) and (runs / name).read_bytes() == edited


def test_an_evaluation_deletes_no_file_of_the_users(runs, capfd):
    words = ["evaluate", runs / "a", "--data", STORED / "data", "--name=x"]
    for _ in range(2):
        dstrain.evaluate(runs / "a", data=STORED / "data", name="x", beam=1)
    (notes := runs / "a" / "evaluations" / "x" / "notes.txt").write_text("mine")
    assert "notes.txt" in refusal(capfd, *words) and notes.exists()
