"""Site files, submission, hung ranks and stragglers: what needs no Slurm."""

import json
import math
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from support import (
    DSTRAIN,
    ROOT,
    TINY,
    last_checkpoint,
    metrics,
    refusal,
    run_cli,
    site_file,
    train_arguments,
    train_tiny,
    wait_for_step,
    wait_until,
)

import dstrain
from dstrain.base.errors import Interrupted
from dstrain.cli.main import main
from dstrain.cluster import slurm
from dstrain.cluster.site import Site
from dstrain.commands.doctor import diagnose
from dstrain.runtime.watchdog import Heartbeat, suspects
from dstrain.training.checkpoints import files as checkpoints
from dstrain.training.engine.engine import Engine

ENDLESS = {"train.max_steps": 10**6, "valid.every_steps": 0}


def with_rank_1(folder, code):
    """An environment in which rank 1 runs `code` at the start of each forward pass."""
    (folder / "sitecustomize.py").write_text(
        "import os, time\n"
        "if os.environ.get('RANK') == '1':\n"
        "    from dstrain.objectives.base import Objective\n"
        "    forward, calls = Objective.forward, []\n"
        "    def changed(self, batch):\n"
        f"        calls.append(1); {code}\n"
        "        return forward(self, batch)\n"
        "    Objective.forward = changed\n"
    )
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


@pytest.mark.parametrize("config", ["zero0_fp32", "zero3_fp32"])
@pytest.mark.slow
def test_a_rank_that_hangs_is_named_and_ends_the_job(data, tmp_path, config):
    hanging = with_rank_1(tmp_path, "time.sleep(999 * (len(calls) > 3))")
    arguments = train_arguments(data, tmp_path / "run", ENDLESS, "--ds-config", config)
    done = run_cli(*arguments, "--nproc", 2, env=hanging | {"DSTRAIN_STALL_SECONDS": "5"})
    assert done.returncode == 1 and "Rank 1 (on " in done.stderr and "Rank 0 (" not in done.stderr


@pytest.mark.slow
def test_a_frozen_first_rank_is_named(data, tmp_path):
    command = [*DSTRAIN, *train_arguments(data, tmp_path, ENDLESS, "--nproc", "2")]
    environment = os.environ | {"DSTRAIN_STALL_SECONDS": "5"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as parent:
        try:
            wait_for_step(tmp_path, 3)
            ranks = {rank.environ()["RANK"]: rank for rank in psutil.Process(parent.pid).children()}
            ranks["0"].suspend()
            assert "Rank 0 (on " in parent.communicate(timeout=120)[1]
        finally:
            parent.kill()
    assert parent.returncode == 1 and not ranks["0"].is_running()


def test_who_is_suspected():
    before = [Heartbeat(1, 5, 9), Heartbeat(1, 5, 8), Heartbeat(1, 5, 9)]
    waiting = [heartbeat._replace(beats=6) for heartbeat in before]
    assert suspects(before, waiting) == [1]
    assert suspects(before, [*waiting[:2], before[2]]) == [2]
    assert suspects(before, [waiting[0]._replace(notes=6), *waiting[1:]]) is None


@pytest.mark.slow
def test_a_straggler_shows_in_the_metrics(data, tmp_path):
    run, settings = tmp_path / "run", {"log.every_steps": 3}
    arguments = train_arguments(data, run, settings, "--nproc", "2", "--ds-config", "zero2_fp32")
    assert run_cli(*arguments, env=with_rank_1(tmp_path, "time.sleep(1)")).returncode == 0
    assert metrics(run, "slowest_rank")[-1] == 1
    assert metrics(run, "rank_step_seconds")[-1][1] >= 1
    assert len(metrics(run, "rank_data_wait_seconds")[-1]) == 2


@pytest.mark.slow
def test_a_warning_during_start_up_is_kept_and_lets_one_step_through(data, tmp_path):
    command = [*DSTRAIN, *train_arguments(data, tmp_path, ENDLESS, "--nproc", "2")]
    with subprocess.Popen(command) as parent:
        try:
            wait_until(lambda: len(psutil.Process(parent.pid).children()) == 2)
            for rank in psutil.Process(parent.pid).children():
                rank.send_signal(signal.SIGUSR1)
            assert parent.wait(120) == 75
        finally:
            parent.kill()
    assert last_checkpoint(tmp_path).state["step"] == 1


def test_the_deadline_stops_a_run_that_has_progressed(data, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "deadline", lambda: 0)
    for step in (1, 2):
        with pytest.raises(Interrupted, match=f"step {step}\\."):
            train_tiny(data, tmp_path)


def test_training_goes_on_while_a_checkpoint_is_flushed(data, tmp_path, monkeypatch):
    reached_step_5, update, sync = threading.Event(), Engine.update, checkpoints.sync

    def noting(self, batches, divisor, rate, seed):
        if seed[-1] == 5:
            reached_step_5.set()
        return update(self, batches, divisor, rate, seed)

    def slow_disk(path):
        assert reached_step_5.wait(60)
        sync(path)

    monkeypatch.setattr(Engine, "update", noting)
    monkeypatch.setattr(checkpoints, "sync", slow_disk)
    train_tiny(data, tmp_path, {"checkpoint.every_steps": 3})
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["step-000000003", "step-000000006"]


def test_training_leaves_the_callers_environment_as_it_was(data, tmp_path):
    names = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "LOCAL_RANK", "DS_ACCELERATOR"}
    before = names & os.environ.keys()
    train_tiny(data, tmp_path)
    assert names & os.environ.keys() == before


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_batch_job_is_requeued_however_often_it_has_been(monkeypatch, count):
    calls, job = [], f"JobId=7 UserId=me JobState=RUNNING Requeue=1 BatchFlag={count}"
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm, "slurm_command", lambda *words: calls.append(words) or job)
    slurm.requeue(False, Interrupted("Stopped."))
    assert (("scontrol", "requeue", "7") in calls) == (count > 0)


def test_slurms_notations():
    forms = {"90": 5400, "1:30": 90, "2:00:01": 7201, "1-2": 93600, "1-0:1": 86460}
    assert {text: slurm.parse_duration(text) for text in forms} == forms
    assert slurm.parse_duration("UNLIMITED") == math.inf
    hosts = {"a": "a", "gpu[03-05,09],c1": "gpu03", "c1,g[1-2]": "c1", "r[1-2]n[07,9]": "r1n07"}
    assert {text: slurm.first_host(text) for text in hosts} == hosts


def test_a_site_file_means_what_its_user_wrote(tmp_path):
    path = tmp_path / "site.yaml"
    text = "\ufeffaccount: 0123\ntime: 24:00:00\nmemory:\nsetup: |\n  module load a\n  cd ~\n"
    path.write_bytes(text.replace("\n", "\r\n").encode())
    assert Site.load(path) == Site(account="0123", time="24:00:00", setup=("module load a", "cd ~"))


def test_a_dry_run_prints_a_script_in_which_text_stays_text(data, tmp_path, capfd):
    out = tmp_path / 'a\'b "$(touch x)" #%j\nEND\n'
    site = site_file(tmp_path, gpus_per_node=4, gpu_type="a100", price_per_device_hour=2)
    arguments = train_arguments(data, out, {"tracking.experiment": "`id`;"}, "--slurm", str(site))
    assert main([*arguments, "--dry-run"]) == 0 and not out.exists()
    stand_ins = (
        "sbatch() { printf '%s\\0' \"$@\"; bash; }; exec() { printf '%s\\0' \"$@\"; }; "
        "export -f exec; "
    )
    shell = ["bash", "-c", stand_ins + capfd.readouterr().out]
    words = subprocess.check_output(shell, cwd=tmp_path, text=True).split("\0")
    expected = [f"--out={out}", "tracking.experiment=`id`;", "--gres=gpu:a100:4"]
    assert {*expected, "tracking.price_per_device_hour=2.0"} <= set(words)
    assert sorted(os.listdir(tmp_path)) == [out.name, "site.yaml"]


@pytest.mark.slow
def test_a_job_trains_the_recipe_as_it_was_when_submitted(data, tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text(json.dumps(TINY | {"extends": "translate-tiny"}))
    site = site_file(tmp_path, setup=[f"export PYTHONPATH={ROOT}"])
    job = dstrain.train(recipe, data=data, out=tmp_path / "run", slurm=site, dry_run=True)
    recipe.write_text("train.max_steps: 1\n")
    subprocess.run(["bash", "-c", "sbatch() { bash; }; " + job["script"]], check=True)
    assert len(metrics(tmp_path / "run")) == 6


def test_mistakes_are_refused_before_a_job_is_queued(data, trained, tmp_path, capfd):
    def message(corpus=data, out=tmp_path / "run", settings=None, flags=(), **site):
        site = site_file(tmp_path, **site)
        return refusal(capfd, *train_arguments(corpus, out, settings, "--slurm", site, *flags))

    assert "Did you mean partition?" in message(partiton="gpu")
    assert "not a Slurm time" in message(time="2 days")
    assert "share a GPU" in message(gpus_per_node=1, ranks_per_node=2)
    assert "not a prepared corpus" in message(corpus=tmp_path)
    assert "model.widht" in message(settings={"model.widht": 3})
    assert "holds no model" in message(flags=["--init", tmp_path])
    assert "DeepSpeed config" in message(flags=["--ds-config", "zero9"])
    assert "model.width was 64" in message(out=trained)
    assert "not a run folder" in message(out=data)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_doctor_measures_and_says_what_to_change(data, tmp_path):
    report = dstrain.doctor(data=data, out=tmp_path / "a" / "run", nproc=2)
    assert not report["problems"] and not os.listdir(tmp_path)
    first, second = report["ranks"]
    assert first["data"] == second["data"] and first["all_reduce_gb_per_second"] > 0
    odd = second | {"versions": first["versions"] | {"torch": "2.11"}, "gflops": 0.001}
    problems, advice = diagnose([first | {"visible_gpus": 4}, odd])
    assert len(problems) == 1 and "torch version" in problems[0] and "2.11 (rank 1" in problems[0]
    assert "GPUs have no rank" in json.dumps(advice) and "products are slow" in json.dumps(advice)
    assert dstrain.doctor(data=tmp_path, nproc=2)["problems"]
