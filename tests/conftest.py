import os

# One thread a process: tests run side by side, and tiny models gain nothing from more.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import pytest
from hypothesis import settings
from support import train_tiny

import dstrain
from dstrain.corpus.synthetic import write_corpus

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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
