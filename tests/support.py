"""Helpers that several test files share."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import psutil
import pytest
import requests
import torch
from safetensors.torch import load_file

import dstrain
from dstrain.base.languages import Direction
from dstrain.cli.main import main
from dstrain.config.recipe import load_recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentencepiece import SentencePieceTokenizer
from dstrain.training import assembly
from dstrain.training.checkpoints.files import Checkpoint, list_checkpoints
from dstrain.training.engine.engine import Engine
from dstrain.training.task import Task

TINY = {
    "model.width": 32,
    "model.heads": 2,
    "model.feed_forward_width": 48,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.dropout": 0,
    "train.tokens_per_update": 1100,
    "train.max_steps": 6,
    "schedule.warmup_steps": 2,
    "log.every_steps": 1,
    "tracking.mlflow": False,
}
TINY_LM = TINY | {"model.decoder_layers": 0}
SPECIAL = SentencePieceTokenizer.special
PAD, UNKNOWN, EOS, _, MASK = SPECIAL
ZH_JA = Direction("zh", "ja")
ROOT = Path(__file__).parent.parent
DSTRAIN = [sys.executable, "-m", "dstrain"]

# Measuring this anew would take a fifth of each tiny run.
assembly.matmul_rate = cache(assembly.matmul_rate)


def tiny_settings(recipe):
    return TINY if load_recipe(recipe).model.decoder_layers else TINY_LM


def train_tiny(data, out, overrides=None, recipe="translate-tiny", **options):
    settings = tiny_settings(recipe) | (overrides or {})
    # The default would be bf16 on some CPUs.
    options = {"ds_config": "zero0_fp32"} | options
    return dstrain.train(recipe, data=data, out=out, overrides=settings, **options)


def tiny_task(data, overrides=None, recipe="translate-tiny"):
    settings = tiny_settings(recipe) | (overrides or {})
    return Task.plan(load_recipe(recipe, settings), PreparedCorpus(data))


def give_cpu_fp16(monkeypatch, has_it):
    """DeepSpeed asks torch too. The compiler lists torch's operations once, so it goes first."""
    import_module("torch._inductor.decomposition")
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_fp16_supported", lambda: has_it)


def randomised(objective, seed=0):
    """With no zero weights, which would hide a fault in the layers behind them."""
    generator = torch.Generator().manual_seed(seed)
    for weight in objective.parameters():
        weight.data.normal_(float(weight.dim() == 1), 0.2, generator=generator)
    return objective


def train_arguments(data, out, overrides=None, *flags):
    settings = [f"{key}={value}" for key, value in (TINY | (overrides or {})).items()]
    flags = ["--data", str(data), "--out", str(out), "--ds-config", "zero0_fp32", *flags]
    return ["train", "translate-tiny", *flags, *settings]


def run_cli(*arguments, **options):
    command = [*DSTRAIN, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


def refusal(capfd, *arguments):
    """The message of a command that must be refused."""
    capfd.readouterr()
    status = main([str(argument) for argument in arguments])
    out, err = capfd.readouterr()
    assert (status, out) == (2, "")
    assert "Traceback" not in err
    return err.splitlines()[-1]


def metrics(run, key="loss"):
    lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


def summary(run):
    return json.loads((Path(run) / "summary.json").read_text())


def best_weights(run):
    return load_file(Path(run) / "model" / "model.safetensors")


def last_checkpoint(run):
    return Checkpoint(list_checkpoints(Path(run) / "checkpoints")[-1])


def distance(weights, reference):
    assert weights.keys() == reference.keys()
    return max(float((weights[name] - reference[name]).abs().max()) for name in reference)


def assert_same_run(run, reference, tolerance=0.0):
    for key in ("loss", "dev_loss"):
        torch.testing.assert_close(
            metrics(run, key), metrics(reference, key), rtol=0, atol=tolerance
        )
    assert metrics(run, "tokens") == metrics(reference, "tokens")
    assert distance(best_weights(run), best_weights(reference)) <= tolerance


def wait_until(condition, seconds=180, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)


def wait_for_step(run, step):
    def is_there():
        path = Path(run) / "metrics.jsonl"
        return path.exists() and f'{{"step": {step},' in path.read_text()

    wait_until(is_there)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def write_pairs(prefix, pairs, languages=("zh", "ja")):
    for side, language in enumerate(languages):
        Path(f"{prefix}.{language}").write_bytes(
            "".join(f"{pair[side]}\n" for pair in pairs).encode()
        )
    return prefix


def read_pairs(prefix, languages=("zh", "ja")):
    sides = (Path(f"{prefix}.{language}").read_text("utf-8").splitlines() for language in languages)
    return list(zip(*sides, strict=True))


class Crash(BaseException):
    pass


def crash_at(patch, step):
    update = Engine.update

    def crashing(self, batches, divisor, rate, seed):
        if seed[-1] == step:
            raise Crash
        return update(self, batches, divisor, rate, seed)

    patch.setattr(Engine, "update", crashing)


def train_until_crash(data, out, overrides, step, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        crash_at(patch, step)
        train_tiny(data, out, overrides, **options)


def site_file(folder, **settings):
    (folder / "site.yaml").write_text(json.dumps(settings))
    return folder / "site.yaml"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@contextmanager
def mlflow_server(folder):
    port = free_port()
    address, store = f"http://127.0.0.1:{port}", f"--backend-store-uri=sqlite:///{folder}/server.db"
    command = [sys.executable, "-m", "mlflow", "server", store, "--port", port, "--workers=1"]
    quiet = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def is_up():
        try:
            return requests.get(f"{address}/health", timeout=5).ok
        except requests.RequestException:
            return False

    with subprocess.Popen(command, cwd=folder, env=quiet, process_group=0) as server:
        try:
            wait_until(is_up, pause=0.2)
            yield address
        finally:
            os.killpg(server.pid, 9)
