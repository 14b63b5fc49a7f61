"""Jobs on two real Slurm nodes, from an installed wheel."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from mlflow import MlflowClient
from support import (
    DSTRAIN,
    assert_same_run,
    last_checkpoint,
    metrics,
    site_file,
    summary,
    train_arguments,
    train_tiny,
    wait_for_step,
    wait_until,
)

import dstrain

SHORT = {"optimizer.eps": 1e-4, "model.activation": "gelu"}
LONG = {"train.max_steps": 70, "model.dropout": 0.1, "valid.every_steps": 0}
ENDLESS = {"train.max_steps": 10**6, "valid.every_steps": 0}


def submit(slurm, installed, folder, arguments, **site):
    """Returns the job's id."""
    setup = [f"export PATH={shlex.quote(str(installed / 'bin'))}:$PATH"]
    site = site_file(folder, **{"nodes": 2, "cpus_per_rank": 2, "setup": setup} | site)
    return json.loads(slurm.output(*DSTRAIN, *arguments, "--slurm", site, cwd=folder))["job"]


def script(installed, name):
    return installed / "dstrain" / "slurm" / f"{name}.sbatch"


def wait_for_restart(slurm, job, count, run):
    wait_until(lambda: slurm.job(job)["Restarts"] == str(count), 120, 0.3)
    wait_until(lambda: (run / "slurm.log").read_text().count("Resuming from") == count)
    wait_for_step(run, last_checkpoint(run).state["step"] + 3)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    subprocess.run([*DSTRAIN, *train_arguments(data, out, LONG, "--nproc", "2")], check=True)
    return out


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    train_tiny(data, out, SHORT)
    return out


@pytest.mark.parametrize(("launcher", "partition"), [("srun", "graceful"), ("deepspeed", "usual")])
def test_a_job_warned_then_preempted_ends_as_an_unbroken_one(
    slurm, brake, installed, data, unbroken, tmp_path, launcher, partition
):
    run = tmp_path / "run 'a' $HOME %j {模型}"
    tracked = LONG | {"tracking.mlflow": True, "tracking.experiment": launcher}
    site = {"launcher": launcher, "partition": partition, "price_per_device_hour": 3}
    # Creating the store later could take as long as the job.
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    job = submit(slurm, installed, tmp_path, train_arguments(data, run, tracked), **site)
    wait_for_step(run, 5)
    slurm.output("scancel", "--signal=USR1", job)
    wait_for_restart(slurm, job, 1, run)
    assert dstrain.mirror(tmp_path) == 1
    slurm.output("sbatch", "-p", "urgent", "-N2", "-c2", "-o", "/dev/null", "--wrap", "true")
    wait_until(lambda: slurm.job(job)["Restarts"] == "2", 120, 0.3)
    brake.unlink()
    ending = slurm.ending(job)
    assert (ending["JobState"], ending["Restarts"]) == ("COMPLETED", "2")
    assert (run / "slurm.log").read_text().count("Stopped at step") == 2
    assert_same_run(run, unbroken)
    record = json.loads((run / "run.json").read_text())
    # Only a checkout knows its commit, so the wheel's code ran.
    assert record["hardware"]["nodes"] == 2 and "commit" not in record["code"]

    dstrain.mirror(tmp_path)
    (found,) = client.search_runs([client.get_experiment_by_name(launcher).experiment_id])
    assert found.info.status == "FINISHED"
    assert len(client.get_metric_history(found.info.run_id, "loss")) == 70
    hours = metrics(run, "hours")
    assert hours == sorted(hours) and hours[-1] <= summary(run)["hours"]
    assert found.data.metrics["final/cost"] == pytest.approx(2 * 3 * summary(run)["hours"], 0.01)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_cancelled_job_saves_and_is_not_requeued(slurm, installed, data, tmp_path, nodes):
    run = tmp_path / "run"
    arguments = train_arguments(data, run, ENDLESS)
    job = submit(slurm, installed, tmp_path, arguments, nodes=nodes)
    wait_for_step(run, 5)
    status, _, message = slurm.run(*DSTRAIN, *arguments, "--slurm", tmp_path / "site.yaml")
    assert status == 2 and "Another job" in message
    slurm.output("scancel", job)
    ending = slurm.ending(job)
    assert (ending["JobState"], ending["Restarts"]) == ("CANCELLED", "0")
    assert last_checkpoint(run).state["step"] == metrics(run, "step")[-1]


def test_a_job_requeues_itself_three_times_in_a_row(slurm, installed, data, tmp_path):
    run = tmp_path / "run"
    job = submit(slurm, installed, tmp_path, train_arguments(data, run, ENDLESS), nodes=1)
    wait_for_step(run, 3)
    for count in (1, 2, 3):
        slurm.output("scancel", "--batch", "--signal=USR1", job)
        wait_for_restart(slurm, job, count, run)
    assert (run / "slurm.log").read_text().count("Requeueing job") == 3


@pytest.mark.parametrize("launcher", ["srun", "deepspeed"])
def test_ranks_get_the_environment_and_all_gpus_of_their_node(slurm, installed, tmp_path, launcher):
    for program in ("dstrain", "deepspeed"):
        (tmp_path / program).write_text('#!/bin/sh\necho "$MINE sees $CUDA_VISIBLE_DEVICES $*"\n')
        (tmp_path / program).chmod(0o755)
    (tmp_path / "summary.json").touch()
    name = {"srun": "train-nodes", "deepspeed": "train-deepspeed"}[launcher]
    flags = ["--ntasks-per-node=2", "--cpus-per-task=1", "--gpus-per-task=1"]
    job, setup = tmp_path / "job.sbatch", "\nexport MINE=changed SLURM_EXPORT_ENV=NONE\n"
    job.write_text(script(installed, name).read_text().replace("\n\n", setup, 1))
    environment = {"PATH": f"{tmp_path}:{slurm.environment['PATH']}"}
    url = "http://me:secret@n1/data?key=secret" * (launcher == "deepspeed")
    command = ["sbatch", "--wait", "--output=log", *flags, job, "--out=.", url]
    slurm.run(*command, cwd=tmp_path, environment=environment)
    log = (tmp_path / "log").read_text()
    assert (
        log.count("changed sees 0,1 ") == (4 if launcher == "srun" else 2) and "secret" not in log
    )


def test_a_study_in_an_allocation_finds_gpus_that_were_asked_for_per_task(slurm, tmp_path):
    ask = "from dstrain.cluster.slots import Slots; s = Slots(1); print(s.has_gpus, s.per_host)"
    flags = ["--wait", "--output=log", "-N2", "--ntasks-per-node=2", "--gpus-per-task=1"]
    slurm.output("sbatch", *flags, "--wrap", shlex.join([sys.executable, "-c", ask]), cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "True 2\n"


def test_a_job_submitted_within_a_step_is_its_own(slurm, data, tmp_path):
    site = site_file(tmp_path, cpus_per_rank=1, setup=["env >job.env", "exit"])
    command = shlex.join([*DSTRAIN, *train_arguments(data, tmp_path / "run"), f"--slurm={site}"])
    step = ["srun", "-n2", "--mem-per-cpu=100", "sh", "-c", f"[ $SLURM_PROCID = 1 ] || {command}"]
    slurm.ending(json.loads(slurm.output(*step, cwd=tmp_path))["job"])
    inherited = re.findall(
        "^SLURM_(?:STEP|MEM_PER_CPU|SRUN)", (tmp_path / "job.env").read_text(), re.M
    )
    assert not inherited


def test_a_job_near_its_limit_requeues_itself_without_a_warning(slurm, data, tmp_path):
    run = tmp_path / "run"
    # The job sleeps away most of its minute, and its script asks for no signal.
    command = f"sleep 35; exec {shlex.join([*DSTRAIN, *train_arguments(data, run, ENDLESS)])}"
    job = slurm.output("sbatch", "--parsable", "--time=1", "--wrap", command, cwd=tmp_path)
    wait_until(lambda: slurm.job(job)["Restarts"] == "1", 120, 0.5)
    assert last_checkpoint(run).state["step"] == metrics(run, "step")[-1]


@pytest.mark.parametrize("launcher", ["srun", "deepspeed"])
def test_a_failed_job_has_a_bad_status_and_is_not_requeued(
    slurm, installed, data, tmp_path, launcher
):
    corpus = shutil.copytree(data, tmp_path / "data")
    shard = corpus / "train-00000.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    arguments = train_arguments(corpus, tmp_path / "run")
    ending = slurm.ending(submit(slurm, installed, tmp_path, arguments, launcher=launcher))
    assert (ending["JobState"], ending["Restarts"]) == ("FAILED", "0")
    assert "train-00000.tar is truncated" in (tmp_path / "run" / "slurm.log").read_text()


def test_slurm_itself_checks_the_site_before_anything_is_written(slurm, data, tmp_path):
    site = site_file(tmp_path, partition="absent")
    arguments = train_arguments(data, tmp_path / "run", {}, "--slurm", site)
    status, _, message = slurm.run(*DSTRAIN, *arguments)
    assert status == 2 and "partition" in message and not (tmp_path / "run").exists()


@pytest.mark.parametrize("launcher", ["torchrun", "deepspeed"])
def test_launchers_work_across_nodes_without_slurm(slurm, data, alone, tmp_path, launcher):
    (tmp_path / "hosts").write_text("n1 slots=1\nn2 slots=1\n")
    start, module = {
        "torchrun": ([sys.executable, "-m", "torch.distributed.run", "--nnodes=2"], "-m"),
        "deepspeed": (["deepspeed", "--no_ssh", "--hostfile", tmp_path / "hosts"], "--module"),
    }[launcher]
    arguments = train_arguments(data, tmp_path / "run", SHORT, "--ds-config", "zero3_fp32")
    nodes = [
        slurm.start(
            *start, f"--node_rank={rank}", "--master_addr=n1", module, "dstrain", *arguments,
            node=node,
        )
        for rank, node in enumerate(["n1", "n2"])
    ]  # fmt: skip
    try:
        assert [node.wait(200) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    assert_same_run(tmp_path / "run", alone, 2e-5)


def test_the_scripts_take_a_corpus_to_its_scores_and_mlflow(slurm, installed, text, tmp_path):
    def sbatch(name, *arguments, flags=()):
        flags = ["--wait", "--cpus-per-task=1", *flags]
        slurm.output("sbatch", *flags, script(installed, name), *arguments, cwd=tmp_path)

    data, run = tmp_path / "my data", tmp_path / "runs" / "first"
    splits = ["--train", text / "train", "--dev", text / "dev", "--vocab-size", 600]
    sbatch("prepare", "--src", "ja", "--tgt", "en", *splits, "--out", data)
    tracked = {"tracking.mlflow": True, "train.max_steps": 60}
    sbatch("train", *train_arguments(data, run, tracked)[1:], flags=["--ntasks-per-node=2"])
    assert summary(run)["world_size"] == 2
    sbatch("evaluate", run, "--data", data)
    sbatch("distil", run, "--data", data, "--out", tmp_path / "kd", "--beam=1", flags=["-N2"])
    assert next(dstrain.show(tmp_path / "kd"))

    server = ["sbatch", "-w", "n1", script(installed, "mlflow"), run.parent]
    slurm.output(*server, cwd=tmp_path, environment={"STORE": str(tmp_path / "store")})
    ask = (
        "import requests; print(requests.post('http://localhost:5000/api/2.0/mlflow/runs/search',"
        "json={'experiment_ids': ['1']}).text)"
    )
    wait_until(lambda: "dev/bleu" in slurm.run(sys.executable, "-c", ask)[1], 120, 2)


def test_doctor_under_srun_sees_what_one_node_lacks(slurm, data, tmp_path, tmp_path_factory):
    doctor = ["srun", "-N2", *DSTRAIN, "doctor", "--json", "--out", tmp_path / "run"]
    # As gloo's threads now and then do, this aborts the interpreter's teardown.
    (site := tmp_path_factory.mktemp("site")).joinpath("sitecustomize.py").write_text(
        "import os, sys\n"
        "class Abort:\n"
        "    def __del__(self, abort=os.abort): abort()\n"
        "sys.last_value = Abort()\n"
    )
    aborting = {"PYTHONPATH": f"{site}:{slurm.environment['PYTHONPATH']}"}
    report = json.loads(slurm.output(*doctor, "--data", data, environment=aborting))
    assert [found["host"] for found in report["ranks"]] == ["n1", "n2"] and not report["problems"]
    for found in report["ranks"]:
        assert min(found[key] for key in found if key.endswith(("second", "gflops"))) > 0
    # Each rank starts in a folder of its own, as if the file system were not shared.
    for node in ("n1", "n2"):
        (tmp_path / node).mkdir()
    shutil.copytree(data, tmp_path / "n1" / "data")
    apart = f"cd $(hostname) && exec {shlex.join(DSTRAIN)} doctor --data data --out /proc/run"
    status, out, _ = slurm.run("srun", "-N2", "sh", "-c", apart, cwd=tmp_path)
    assert status == 1 and "On rank 1 on n2:" in out and "not a prepared corpus" in out
    assert "Cannot write to" in out
    assert sorted(os.listdir(tmp_path)) == ["n1", "n2"]
