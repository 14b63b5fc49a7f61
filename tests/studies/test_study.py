"""`dstrain study`, `status`, `cancel` and `plan`."""

import json
import os
import shutil
import subprocess

import psutil
import pytest
from mlflow import MlflowClient
from study_support import (
    mlflow_runs,
    report_rows,
    results_with_times,
    stage,
    study_arguments,
    study_file,
)
from support import DSTRAIN, TINY, is_gone, refusal, run_cli, site_file, summary, wait_until

import dstrain
from dstrain.cli.main import main
from dstrain.config.shipped import shipped_names
from dstrain.studies.reading import load_study

STAGES = {
    "lm": {"recipe": "mlm-tiny"},
    "plain": stage(),
    "from lm": stage(init="lm", grid={"optimizer.lr": [0.004, 0.01]}),
    "broken": stage({"model.max_positions": 8}),
    "after broken": stage(init="broken"),
    "huge": stage(needs="99 gpus"),
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    file = study_file(folder, "a study", stages=STAGES)
    return folder / "out #1", run_cli(*study_arguments(file, text, folder / "out #1"))


def test_a_failure_stops_only_its_dependants_and_shows_in_the_status(finished):
    out, done = finished
    assert done.returncode == 1 and "broken: failed" in done.stderr.splitlines()[-1]
    assert {name: row["status"] for name, row in report_rows(out).items()} == {
        "plain": "finished",
        "from lm optimizer.lr=0.004": "finished",
        "from lm optimizer.lr=0.01": "finished",
        "after broken": "blocked",
        "huge": "unsupported",
    }
    assert "from lm optimizer.lr=0.01" in done.stdout and "It needs 99 gpus" in done.stdout
    assert "max_positions" in next(out.glob("logs/broken-*.log")).read_text()


def test_a_shared_stage_runs_once_and_counts_in_each_total(finished):
    out, _ = finished
    (lm,) = out.glob("runs/lm-*")
    (child,) = out.glob("runs/from-lm-optimizer.lr=0.01-*")
    row = report_rows(out)["from lm optimizer.lr=0.01"]
    hours = [float(row[f"{part}_hours"]) for part in ("pretraining", "translation")]
    # A run's usage is noted once more after its summary, a disk write later.
    assert hours == pytest.approx([summary(lm)["hours"], summary(child)["hours"]], abs=1 / 3600)
    assert float(row["cost"]) == pytest.approx(2 * sum(hours), rel=1e-3)
    assert row["split"] == "test" and row["p_value"] and not report_rows(out)["plain"]["p_value"]


def test_mlflow_has_a_parent_with_the_report_and_a_child_for_each_stage(finished):
    runs = {run.info.run_name: run for run in mlflow_runs("a study")}
    parent = runs.pop("trial")
    assert len(mlflow_runs("a study")) == 6 and parent.info.status == "FAILED"
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent.info.run_id}
    system = runs["from lm optimizer.lr=0.01"].data
    assert system.tags["lineage"] == "text > lm > from lm optimizer.lr=0.01"
    assert system.metrics["final/total_cost"] > system.metrics["final/cost"]
    assert system.metrics.keys() == runs["plain"].data.metrics.keys() >= {"test/bleu", "dev_bleu"}
    artifacts = MlflowClient(os.environ["MLFLOW_TRACKING_URI"]).list_artifacts(parent.info.run_id)
    assert {"report.html", "report.csv"} <= {artifact.path for artifact in artifacts}


def test_only_a_changed_stage_and_those_after_it_run_again(finished, text, tmp_path, capfd):
    out = shutil.copytree(finished[0], tmp_path / "moved")
    before = results_with_times(out)

    def to_run(stages, *more):
        file = study_file(tmp_path, stages=stages)
        assert main(study_arguments(file, text, out, "--dry-run", *more)) == 0
        lines = capfd.readouterr().out.splitlines()
        return [line.split("  ")[0] for line in lines if "to run" in line and "evalu" not in line]

    stages = {"renamed": STAGES["plain"], "lm": STAGES["lm"], "from lm": stage(init="lm")}
    assert to_run(stages, "log.every_steps=3") == ["from lm"]
    stages["from lm"] = stage({"optimizer.lr": 0.01}, init="lm")
    assert to_run(stages) == []
    stages["lm"] = {"recipe": "mlm-tiny", "settings": {"objective.mask_rate": 0.4}}
    assert to_run(stages) == ["lm", "from lm"]
    assert main(study_arguments(tmp_path / "trial.yaml", text, out)) == 0
    after = results_with_times(out)
    assert before.items() < after.items() and len(after) == len(before) + 3
    assert list(report_rows(out)) == ["renamed", "from lm"]


def test_a_running_study_refuses_a_second_start_and_can_be_cancelled(text, tmp_path, capfd):
    endless = stage({"train.max_steps": 10**6, "valid.every_steps": 0})
    out = tmp_path / "out"
    arguments = study_arguments(study_file(tmp_path, stages={"long": endless}), text, out)

    def last_step():
        rows = dstrain.status(out) if (out / "study.json").exists() else []
        return int(rows[1]["detail"][5:] or 0) if rows else 0

    with subprocess.Popen([*DSTRAIN, *arguments]) as first:
        try:
            wait_until(last_step, pause=0.2)
            assert [row["state"] for row in dstrain.status(out)] == ["done", "running", "waiting"]
            assert "Another job" in refusal(capfd, *arguments)
            dstrain.cancel(out)
            assert first.wait(60) == 75
        finally:
            first.kill()
    saved = last_step()
    assert dstrain.status(out)[1]["state"] == "stopped"
    assert dstrain.report(out)["rows"][0]["status"] == "stopped"
    with subprocess.Popen([*DSTRAIN, *arguments]) as second:
        try:
            wait_until(lambda: last_step() > saved, pause=0.2)
            stages = psutil.Process(second.pid).children()
        finally:
            second.kill()
    wait_until(lambda: all(map(is_gone, stages)), 60)
    assert f"Resuming from step {saved}." in next(out.glob("logs/long-*.log")).read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"stages": {"a": stage(init="b"), "b": stage(init="a")}}, "a -> b -> a form a cycle"),
        ({"stages": {"base": stage(), "b": stage(init="bass")}}, "Did you mean base?"),
        ({"stages": {"a": stage()}, "systems": {"b": None}}, "there is no stage 'b'"),
        ({"stages": {"a": stage(data="other")}}, "there is no data 'other'"),
        ({"stages": {"a": stage(gird={})}}, "Unknown key stages.a.gird"),
        ({"stages": {"a": stage(grid={"optimizer.x": [1]})}}, "stage a: Unknown key optimizer.x"),
        ({"stages": {"a": stage(grid={"model.heads": [2, 5]})}}, "multiple of twice"),
        ({"stages": {"a": stage(ds_config="zero9")}}, "DeepSpeed config"),
        ({"stages": {"a": stage(needs="a lot")}}, "write cpu, 1 gpu"),
        ({"stages": {"a": stage(), "b": stage({"model.heads": 4}, init="a")}}, "model.heads=2"),
        ({"stages": {"a": stage(grid={"log.every_steps": [1, 2]})}}, "changes no result"),
        ({"data": {"x": None, "y": {"vocab_size": 700}},
          "stages": {"a": stage(), "b": stage(init="a", data="y")}}, "the same data"),
        ({"stages": {"a": {"recipe": "mlm-tiny"}}}, "cannot translate"),
        ({"stages": {"a": {"recipe": "mlm-tiny", "settings": {"data.languages": "en"}}}},
         "--mono en"),
        ({"stages": {"a": stage()}, "systems": {"a": {"evaluate": {"iterations": 2}}}},
         "--iterations"),
        ({"stages": {"a": stage(grid={"seed": list(range(9999))})}}, "smaller grids"),
    ],
)  # fmt: skip
def test_a_mistake_is_refused_before_anything_runs(text, tmp_path, capfd, content, message):
    arguments = study_arguments(study_file(tmp_path, **content), text, tmp_path / "out")
    assert message in refusal(capfd, *arguments) and not (tmp_path / "out").exists()


def test_missing_text_and_a_folder_of_other_files_are_refused(text, tmp_path, capfd):
    file = study_file(tmp_path, stages={"a": stage()})
    assert "train" in refusal(capfd, *study_arguments(file, tmp_path, tmp_path / "out"))
    assert "holds trial.yaml" in refusal(capfd, *study_arguments(file, text, tmp_path))
    assert "holds no study" in refusal(capfd, "status", tmp_path)


@pytest.mark.parametrize("name", shipped_names("study_files", ".yaml"))
def test_each_shipped_study_has_its_stages(text, tmp_path, name):
    corpus = {split: text / split for split in ("train", "dev")} | {"src": "zh", "tgt": "ja"}
    corpus["mono"] = {language: text / f"mono.{language}" for language in ("zh", "ja")}
    site = site_file(tmp_path, gpus_per_node=4, partition="gpu", cpu_partition="cpu")
    found = dstrain.study(name, out=tmp_path / "out", slurm=site, dry_run=True, **corpus)
    jobs = {"nakazawa": 2 + 12 + 6, "imamura": 1 + 9 + 9, "zero": 1 + 10 + 10, "recipes": 1 + 4 + 4}
    jobs |= {"pretrained": 1 + 2 + 4 + 3, "multilingual": 4 + 1 + 2 + 5 + 8}
    jobs |= {"distillation": 1 + 3 + 2}
    assert len(found["stages"]) == jobs[name.removesuffix("-tiny")]
    # An import runs before anything is submitted.
    assert len(found["scripts"]) == len(found["stages"]) - name.startswith("pretrained")
    preparing, training = (script.splitlines()[0] for script in found["scripts"][:2])
    assert "=cpu" in preparing and "--gres" not in preparing and "--gres=gpu:" in training
    assert not (tmp_path / "out").exists()


def test_the_command_changes_the_data_of_a_study_that_names_none():
    study, *_ = load_study("distillation", {"data.data.vocab_size": "1500"})
    assert study.data["data"].vocab_size == 1500


def test_plan_measures_one_device_and_projects_more(data, trained, capfd):
    settings = [f"{key}={value}" for key, value in TINY.items()]
    command = ["plan", "translate-tiny", f"--data={data}", "--ds-config=zero0_fp32", *settings]
    command += ["--devices=1,2,8", "--seconds=0.2", "train.max_steps=1000"]
    assert main([*command, "--json", "tracking.price_per_device_hour=3"]) == 0
    found = json.loads(capfd.readouterr().out)
    weights = 600 * 32 + 3 * 4 * 32 * 32 + 2 * 2 * 32 * 48 + 7 * 32 + 5 * 16
    assert found["measured"]["parameters"] == weights
    one, _, eight = found["time"]
    assert (one["steps"], one["warning"], one["communication_share"]) == (1000, None, 0)
    assert eight["cost"] == pytest.approx(3 * 8 * eight["hours"]) and "no row" in eight["warning"]
    assert [row["is_measured"] for row in found["memory"]] == [True] + [False] * 11
    peaks = [row["peak_memory_gb"] for row in found["memory"] if row["devices"] == 8]
    assert peaks == sorted(peaks, reverse=True)
    assert "Give --data" in refusal(capfd, "plan", "translate-tiny")


def test_plan_takes_a_study_and_prepares_its_data_for_it(text, tmp_path, capfd):
    file = study_file(tmp_path, stages={"a": stage()}, seeds=[1, 2])
    _, *arguments = study_arguments(file, text, tmp_path / "out")
    assert main(["plan", *arguments, "--seconds=0.2"]) == 0
    out, err = capfd.readouterr()
    assert "a seed=2" in out and "device-hours" in out and err.count("Trying") == 1
    assert [row["state"] for row in dstrain.status(tmp_path / "out")][:2] == ["done", "stopped"]
