import os

# One thread a process: tests run side by side, and tiny models gain nothing from more.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Some machines set one so long that the hub's client overflows on it.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack

import pytest
import torch
from hypothesis import settings
from slurm_cluster import SEARCH_PATH, running_cluster, why_unavailable
from support import ROOT, train_tiny

import dstrain
from dstrain.corpus.synthetic import write_corpus

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture, marker in (("cluster", "slurm"), ("browser", "browser")):
            if fixture in item.fixturenames:
                item.add_marker(marker)
        if {"slurm", "browser", "gpu"} & {marker.name for marker in item.iter_markers()}:
            item.add_marker("slow")
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("needs a GPU"))
    # The longest files start first, so that no worker is left to finish one alone.
    items.sort(key=lambda x: (not x.get_closest_marker("slurm"), x.path.parent.name != "training"))


@pytest.fixture(scope="session", autouse=True)
def private_mlflow(tmp_path_factory):
    """No test may write to the user's own database or server."""
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write_corpus(folder, {"train": 2500, "dev": 12, "test": 40, "mono": 1500})
    return folder


@pytest.fixture(scope="session")
def data(text, tmp_path_factory):
    """zh to ja with monolingual text: three blocks in one shard."""
    out = tmp_path_factory.mktemp("data")
    mono = {language: text / f"mono.{language}" for language in ("zh", "ja")}
    splits = {split: text / split for split in ("train", "dev", "test")}
    dstrain.prepare(out=out, src="zh", tgt="ja", vocab_size=600, mono=mono, **splits)
    return out


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A run that has learnt most of the grammar."""
    out = tmp_path_factory.mktemp("trained")
    settings = {"train.max_steps": 250, "model.width": 64, "model.feed_forward_width": 128}
    train_tiny(data, out, {**settings, "optimizer.lr": 0.01, "log.every_steps": 50})
    return out


@pytest.fixture(scope="session")
def parallel_model(data, tmp_path_factory):
    """A Mask-Predict run that has learnt much of the grammar."""
    out = tmp_path_factory.mktemp("parallel")
    shape = {"width": 64, "feed_forward_width": 128, "decoder_layers": 2}
    settings = {"train.max_steps": 400, "model": shape, "log.every_steps": 50}
    train_tiny(data, out, settings, "mask-predict-tiny")
    return out


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A wheel, built from a copy of the checkout and installed outside it."""
    folder = tmp_path_factory.mktemp("install")
    shutil.copytree(
        ROOT,
        folder / "source",
        ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "dstrain-demo", "*venv*"),
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, folder / "source"],
        check=True,
    )
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")],
        check=True,
    )
    shutil.rmtree(folder / "source")
    return folder / "site"


@pytest.fixture(scope="module")
def cluster(installed, tmp_path_factory):
    if reason := why_unavailable():
        pytest.skip(f"Slurm {reason}")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as cleanup:
        # To the nodes this is another machine, which may hold the store of the other tests.
        store = tmp_path_factory.mktemp("cluster-mlflow")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}/mlflow.db")
        running = cleanup.enter_context(running_cluster())
        path = os.pathsep.join([str(installed / "bin"), sysconfig.get_path("scripts"), SEARCH_PATH])
        # Without the safe path, `python -m` would find the checkout before the wheel.
        running.environment |= {"PATH": path, "PYTHONPATH": str(installed), "PYTHONSAFEPATH": "1"}
        yield running


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.clear()


@pytest.fixture
def brake(slurm, tmp_path_factory, monkeypatch):
    """While this file exists, each step of a job sleeps a second, so a short run can be caught."""
    file = tmp_path_factory.mktemp("brake") / "on"
    file.touch()
    file.with_name("sitecustomize.py").write_text(
        "import os, time\n"
        "from dstrain.training import schedule\n"
        "def braked(*given, rate=schedule.learning_rate):\n"
        f"    time.sleep(os.path.exists({str(file)!r}))\n"
        "    return rate(*given)\n"
        "schedule.learning_rate = braked\n"
    )
    path = os.pathsep.join([str(file.parent), slurm.environment["PYTHONPATH"]])
    monkeypatch.setitem(slurm.environment, "PYTHONPATH", path)
    return file
