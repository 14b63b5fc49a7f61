"""The ways to start ranks, and what happens when one of them fails."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from support import (
    DSTRAIN,
    assert_same_run,
    free_port,
    is_gone,
    last_checkpoint,
    metrics,
    run_cli,
    summary,
    train_arguments,
    train_tiny,
    wait_for_step,
    wait_until,
)

from dstrain.base.errors import UserError
from dstrain.base.seeds import Purpose
from dstrain.data.prepared import PreparedCorpus
from dstrain.runtime.joining import _backend, refuse_shared_gpus
from dstrain.training.engine.deepspeed_private import import_deepspeed
from dstrain.training.engine.engine import Engine

SETTINGS = {"optimizer.eps": 1e-4, "model.activation": "gelu"}
FP32 = ["--ds-config", "zero2_fp32"]


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    train_tiny(data, out, SETTINGS, ds_config="zero0_fp32")
    return out


@pytest.mark.parametrize("launcher", ["nproc", "deepspeed", "torchrun"])
@pytest.mark.slow
def test_each_launcher_trains_the_same_model_and_builds_no_op(data, alone, tmp_path, launcher):
    out = tmp_path / "run #1 {a}"
    arguments = train_arguments(data, out, SETTINGS, *FP32)
    address = ["--master_addr", "127.0.0.1", "--master_port", free_port()]
    command = {
        "nproc": [*DSTRAIN, *arguments, "--nproc", "2"],
        "deepspeed": [
            Path(sysconfig.get_path("scripts"), "deepspeed"),
            "--num_accelerators",
            "2",
            *address,
            "--module",
            "dstrain",
            *arguments,
        ],
        "torchrun": [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            "2",
            *address,
            "-m",
            "dstrain",
            *arguments,
        ],
    }[launcher]
    without_compiler = os.environ | {
        "CC": "false",
        "CXX": "false",
        "TORCH_EXTENSIONS_DIR": str(tmp_path / "ops"),
    }
    done = subprocess.run(command, env=without_compiler, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stderr.count(b"The best model is in") == 1
    assert (summary(out)["world_size"], summary(out)["zero_stage"]) == (2, 2)
    assert_same_run(out, alone, 2e-5)
    assert not (tmp_path / "ops").exists()
    if launcher == "nproc":
        assert json.loads(done.stdout) == summary(out)


@contextmanager
def two_running_ranks(data, out):
    arguments = train_arguments(data, out, {"train.max_steps": 10**6}, *FP32, "--nproc", "2")
    with subprocess.Popen([*DSTRAIN, *arguments], stderr=subprocess.PIPE, text=True) as parent:
        try:
            wait_for_step(out, 2)
            ranks = psutil.Process(parent.pid).children()
            assert len(ranks) == 2
            yield parent, ranks
            wait_until(lambda: all(map(is_gone, ranks)), 60)
        finally:
            parent.kill()


@pytest.mark.slow
def test_a_killed_rank_ends_the_job(data, tmp_path):
    with two_running_ranks(data, tmp_path) as (parent, ranks):
        ranks[1].kill()
        assert "killed by signal 9" in parent.communicate(timeout=60)[1]
        assert parent.returncode == 1 and not (tmp_path / "summary.json").exists()


@pytest.mark.slow
def test_a_killed_parent_leaves_no_rank(data, tmp_path):
    with two_running_ranks(data, tmp_path) as (parent, _):
        assert (
            "Another job"
            in run_cli(*train_arguments(data, tmp_path, {"train.max_steps": 10**6})).stderr
        )
        parent.kill()


@pytest.mark.slow
def test_a_signal_to_one_rank_saves_and_stops_all(data, tmp_path):
    with two_running_ranks(data, tmp_path) as (parent, ranks):
        ranks[1].terminate()
        assert parent.wait(60) == 75
    assert len(list(tmp_path.glob("checkpoints/step-*/rank-*.safetensors"))) == 2


@pytest.mark.slow
def test_a_rank_that_raises_ends_the_job(data, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "if os.environ.get('RANK') == '1':\n"
        "    from dstrain.training.engine.engine import Engine\n"
        "    Engine.update = lambda *_: 1 / 0\n"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = run_cli(
        *train_arguments(data, tmp_path / "run", {}, "--nproc", "2"),
        env=os.environ | {"PYTHONPATH": path},
    )
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr


@pytest.mark.slow
def test_a_mistake_on_several_ranks_is_one_message(tmp_path):
    done = run_cli(*train_arguments(tmp_path / "absent", tmp_path / "run", {}, "--nproc", "2"))
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1 and "not a prepared corpus" in done.stderr


@pytest.mark.slow
def test_a_bad_block_on_one_rank_is_one_message(data, tmp_path):
    shard = shutil.copytree(data, tmp_path / "data") / "train-00000.tar"
    corpus = PreparedCorpus(data)
    # The last of an epoch's blocks is first read by the last lanes, not by rank 0's trial row.
    last = np.random.default_rng([1, Purpose.BLOCK_ORDER, 0]).permutation(3)[-1]
    content = bytearray(shard.read_bytes())
    content[corpus.split("train").blocks[last].offset] ^= 1
    shard.write_bytes(content)
    two_rows = {"train.tokens_per_update": 600}
    done = run_cli(*train_arguments(shard.parent, tmp_path / "run", two_rows, "--nproc", "2"))
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.count("train-00000.tar is truncated or altered") == 1


@pytest.mark.slow
def test_a_data_error_on_one_rank_saves_on_all(data, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "if os.environ.get('RANK') == '1':\n"
        "    from dstrain.training.feed import Feed\n"
        "    good, calls = Feed.__next__, iter(range(99))\n"
        "    Feed.__next__ = lambda self: good(self) if next(calls) < 3 else open('gone.tar')\n"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    arguments = train_arguments(data, tmp_path / "run", {}, *FP32, "--nproc", "2")
    done = run_cli(*arguments, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 2 and done.stderr.count("gone.tar") == 1
    assert last_checkpoint(tmp_path / "run").state["step"] == len(metrics(tmp_path / "run"))


def test_zeros_own_group_has_our_timeout_and_nccl_our_interface(data, tmp_path, monkeypatch):
    seen, update = {}, Engine.update
    monkeypatch.setattr(Engine, "update", lambda *given: seen.update(os.environ) or update(*given))
    train_tiny(data, tmp_path, ds_config="zero2_fp32")
    group = import_deepspeed().utils.groups._clone_world_group()
    assert group._get_backend(torch.device("cpu")).options._timeout == timedelta(days=1)
    assert seen["NCCL_SOCKET_IFNAME"] == "=" + seen["GLOO_SOCKET_IFNAME"]


def test_nccl_is_not_started_on_a_shared_gpu():
    store = torch.distributed.HashStore()
    store.set("dstrain/gpu/1", f"{socket.gethostname()} gpu1")
    backends = [_backend(store, 0, 2, gpu) for gpu in ("gpu0", "gpu1", None)]
    assert backends == ["nccl", "gloo", "gloo"]


@pytest.mark.slow
def test_fewer_ranks_than_asked_for_are_refused(data, tmp_path):
    job = {
        "RANK": "0",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "DSTRAIN_START_SECONDS": "2",
    }
    done = run_cli(*train_arguments(data, tmp_path), env=os.environ | job)
    assert (
        done.returncode == 2
        and "asks for 2 ranks" in done.stderr
        and "Traceback" not in done.stderr
    )


def test_two_ranks_on_one_gpu_are_refused():
    refuse_shared_gpus([("a", "gpu0"), ("a", "gpu1"), ("b", "gpu0"), ("c", None), ("c", None)])
    with pytest.raises(UserError, match="Ranks 0 and 2 share one GPU on a"):
        refuse_shared_gpus([("a", "gpu0"), ("a", "gpu1"), ("a", "gpu0")])
