"""The real MLflow: on SQLite, over HTTP, and with the server down or hanging."""

import json
import os
import shutil
import socket
import time
from contextlib import closing

import pytest
from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from support import metrics, mlflow_server, summary, train_tiny, train_until_crash
from taping import taped

import dstrain
from dstrain.base.variables import MIRRORED_ELSEWHERE
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import UsageRecord
from dstrain.tracking import lease, mirror
from dstrain.tracking.address import how_to_open
from dstrain.tracking.client import Client

LOGGED = {
    "loss", "dev_loss", "dev_bleu", "tokens_per_second", "flops_per_second", "utilization",
    "padding", "data_wait", "peak_memory_gb", "hours", "device_hours", "cost", "learning_rate",
}  # fmt: skip


def tracked(experiment):
    return {
        "tracking.mlflow": True,
        "tracking.experiment": experiment,
        "tracking.price_per_device_hour": 2.5,
    }


def only_run(experiment):
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    history = sorted(
        client.get_metric_history(run.info.run_id, "loss"), key=lambda metric: metric.step
    )
    return run, [metric.value for metric in history]


def test_a_resumed_run_is_one_mlflow_run_whose_cost_adds_up(data, tmp_path):
    name, out = "it's <b>one</b> 实验", tmp_path / "run 'x' ?#"
    settings = tracked(name) | {"checkpoint.every_steps": 2}
    train_until_crash(data, out, settings, 4)
    assert only_run(name)[0].info.status == "FAILED"
    train_tiny(data, out, settings | {"train.max_steps": 8, "log.every_steps": 1})
    run, losses = only_run(name)
    assert (run.info.status, run.info.run_name) == ("FINISHED", out.name)
    assert len(losses) == 8 and losses[3:] == metrics(out)[3:]
    assert run.data.metrics.keys() >= LOGGED
    assert (
        run.data.params["model.width"] == "32"
        and run.data.tags["resumed_with.train.max_steps"] == "8"
    )
    assert {"code.dstrain", "hardware.device", "engine.zero_stage"} <= run.data.params.keys()
    assert metrics(out, "hours") == sorted(metrics(out, "hours"))
    assert run.data.metrics["final/cost"] == pytest.approx(2.5 * summary(out)["hours"], rel=1e-3)


def test_how_steps_are_computed_reaches_mlflow_and_follows_each_resume(data, tmp_path):
    def attempt(steps):
        train_tiny(data, tmp_path, tracked("paths") | {"train.max_steps": steps})
        return only_run("paths")[0].data

    params = attempt(1).params
    engine = json.loads((tmp_path / "run.json").read_text())["engine"]
    keys = ("attention", "compiled", "replayed", "fallback")
    assert [params[f"engine.{key}"] for key in keys] == [engine[keys[0]], "False", "False", "None"]
    with taped():
        replaying = attempt(2)
    assert replaying.params == params and replaying.tags["resumed_with.engine.replayed"] == "True"
    assert attempt(3).tags["resumed_with.engine.replayed"] == "False"


def test_the_default_database_has_one_place(data, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("HOME", str(tmp_path / "my home"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    train_tiny(data, "run", tracked("dstrain"))
    assert os.listdir() == ["run"]
    uri = f"sqlite:///{tmp_path}/my home/.dstrain/mlflow.db"
    assert how_to_open() == f"mlflow server --backend-store-uri '{uri}'"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert only_run("dstrain")[1] == metrics("run")


@pytest.mark.parametrize("state", ["down", "hanging"])
def test_training_outlives_a_dead_server_and_sends_later(data, tmp_path, monkeypatch, capfd, state):
    with socket.socket() as server, monkeypatch.context() as patch:
        server.bind(("127.0.0.1", 0))
        if state == "hanging":
            server.listen()
        patch.setenv(
            "MLFLOW_TRACKING_URI", f"http://user:secret@127.0.0.1:{server.getsockname()[1]}"
        )
        patch.setattr(mirror, "_SERVER_WAIT_SECONDS", 0.5)
        assert train_tiny(data, tmp_path, tracked(state))["steps"] == 6
    printed = capfd.readouterr().err
    assert "MLflow lacks part of this run" in printed and "secret" not in printed
    train_tiny(data, tmp_path, tracked(state))
    assert only_run(state)[1] == metrics(tmp_path)


@pytest.mark.slow
def test_a_real_server_gets_the_run(data, tmp_path, monkeypatch):
    with mlflow_server(tmp_path) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setattr(mirror, "_SERVER_WAIT_SECONDS", 60)
        train_tiny(data, tmp_path / "run", tracked("served"))
        assert only_run("served")[1] == metrics(tmp_path / "run")


def test_a_slurm_job_leaves_sqlite_to_one_mirror_on_one_machine(data, tmp_path, monkeypatch):
    database = tmp_path / "store" / "mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    monkeypatch.setenv("SLURM_JOB_ID", "0")
    monkeypatch.setattr("dstrain.cluster.slurm._job_fields", dict)
    train_tiny(data, tmp_path / "run", tracked("queued"))
    assert not database.exists()
    assert [dstrain.mirror(tmp_path) for _ in range(2)] == [1, 1]
    assert only_run("queued")[1] == metrics(tmp_path / "run")


def test_one_machine_holds_sqlite_until_its_last_writer_ends_or_is_long_dead(
    data, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    train_tiny(data, tmp_path / "run", tracked("leased"))

    def mirror_on(host):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return dstrain.mirror(tmp_path)

    assert mirror_on("first") == mirror_on("second") == 1
    with closing(Client()) as writer:
        writer.keep_database()
        assert mirror_on("second") == 1
        with pytest.raises(dstrain.UserError, match="second is writing to the database"):
            mirror_on("first")
        monkeypatch.setattr(lease, "_LEASE_SECONDS", -1)
        assert mirror_on("first") == 1


def test_untracked_runs_leave_the_store_alone(data, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store/mlflow.db")
    train_tiny(data, tmp_path / "run")
    assert dstrain.mirror(tmp_path) == 0 and not (tmp_path / "store").exists()


def runs_by_name(experiment):
    """The steps that MLflow has of each."""
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return sorted(
        (run.info.run_name, len(client.get_metric_history(run.info.run_id, "loss"))) for run in runs
    )


@pytest.mark.parametrize("knows_its_place", [True, False])
def test_a_copy_that_trains_on_is_a_new_run_and_a_moved_one_is_not(data, tmp_path, knows_its_place):
    settings = tracked(name := f"copied {knows_its_place}")
    train_tiny(data, tmp_path / "a", settings)
    if not knows_its_place:
        record = json.loads((file := tmp_path / "a" / "run.json").read_text())
        del record["place"], record["mlflow_id"]
        file.write_text(json.dumps(record))
        UsageRecord.read(file.parent).model_copy(update={"time": time.time()}).write(file.parent)
        time.sleep(0.05)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    dstrain.mirror(tmp_path)
    assert only_run(name)[0].data.tags["dstrain.folder"] == str(tmp_path / "a")
    for steps in (8, 9):
        train_tiny(data, tmp_path / "b", settings | {"train.max_steps": steps})
    train_tiny(data, (tmp_path / "a").rename(tmp_path / "c"), settings | {"train.max_steps": 7})
    assert runs_by_name(name) == [("a", 7), ("b", 9)]


def test_a_failure_between_the_requests_of_a_batch_loses_no_point(data, tmp_path, monkeypatch):
    monkeypatch.setenv(MIRRORED_ELSEWHERE, "1")
    train_tiny(data, tmp_path, tracked("broken off"))
    for step in range(7, 301):
        figures = dict.fromkeys(["loss", *"abcd"], 1.0)
        RunFolder(tmp_path).append_metrics({"step": step, "time": step, **figures})
    log_batch = SqlAlchemyStore.log_batch

    def failing(self, run_id, metrics, params, tags):
        if any(metric.step == 300 for metric in metrics):
            raise ConnectionError
        log_batch(self, run_id, metrics, params, tags)

    with monkeypatch.context() as patch, pytest.raises(dstrain.UserError):
        patch.setattr(SqlAlchemyStore, "log_batch", failing)
        dstrain.mirror(tmp_path)
    assert 0 < len(only_run("broken off")[1]) < 300
    dstrain.mirror(tmp_path)
    assert len(only_run("broken off")[1]) == 300


def test_a_deleted_experiment_stays_deleted_and_others_are_sent(data, tmp_path, monkeypatch, capfd):
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    client.delete_experiment(client.create_experiment("deleted"))
    train_tiny(data, tmp_path / "a", tracked("deleted"))
    assert "has been deleted; restore it" in capfd.readouterr().err
    monkeypatch.setenv(MIRRORED_ELSEWHERE, "1")
    train_tiny(data, tmp_path / "b", tracked("kept"))
    assert dstrain.mirror(tmp_path) == 1 and runs_by_name("kept") == [("b", 6)]
    assert client.get_experiment_by_name("deleted").lifecycle_stage == "deleted"
