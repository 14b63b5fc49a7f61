"""Users' files stay theirs, and a folder has one job at a time on any file system."""

import errno
import fcntl
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from support import DSTRAIN, metrics, refusal, site_file, train_arguments, train_tiny

import dstrain
from dstrain.base import files
from dstrain.base.errors import Interrupted
from dstrain.commands import demo
from dstrain.corpus.synthetic import write_corpus
from dstrain.interop import ctranslate2 as export
from dstrain.studies.folder import Record, StudyFolder
from dstrain.studies.start import started

HOLDER = """
import fcntl, os, pathlib, socket, sys
def unsupported(*_): raise OSError(524, "Unknown error 524")
fcntl.flock, socket.gethostname = unsupported, lambda: sys.argv[2]
from dstrain.base import files
files._LEASE_SECONDS, files._HEARTBEAT_SECONDS = float(sys.argv[3]), 0.1
with files.exclusive(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def no_flock(monkeypatch, request):
    def unsupported(*_):
        raise OSError(getattr(request, "param", 524), "Not supported")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(files, "_HEARTBEAT_SECONDS", 0.1)


def holding(folder, host):
    command = [sys.executable, "-c", HOLDER, folder, host, str(files._LEASE_SECONDS)]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline()
    return holder


@pytest.mark.parametrize("no_flock", [524, errno.ENOSYS], indirect=True)
def test_without_flock_a_run_trains_and_a_second_job_is_refused(data, tmp_path, no_flock, capfd):
    with holding(tmp_path, "elsewhere"):
        assert "Another job" in refusal(capfd, *train_arguments(data, tmp_path))
    train_tiny(data, tmp_path, {"tracking.mlflow": True})
    dstrain.evaluate(tmp_path, data=data, split="dev", beam=1)
    assert len(metrics(tmp_path)) == 6 and "MLflow" not in capfd.readouterr().err


def test_without_flock_a_killed_job_frees_its_folder_at_once_on_its_machine(tmp_path, no_flock):
    with holding(tmp_path, socket.gethostname()) as holder:
        holder.kill()
        holder.wait()
    start = time.monotonic()
    with files.exclusive(tmp_path):
        assert time.monotonic() - start < 10


def test_without_flock_a_silent_job_is_replaced_and_ends_if_it_wakes(
    tmp_path, no_flock, monkeypatch
):
    monkeypatch.setattr(files, "_LEASE_SECONDS", 2.0)
    with holding(tmp_path, "elsewhere") as holder:
        holder.send_signal(signal.SIGSTOP)
        try:
            with files.exclusive(tmp_path):
                holder.send_signal(signal.SIGCONT)
                assert holder.wait(30) == 1
        finally:
            holder.kill()


def test_output_keeps_its_mode_and_its_link(trained, text, tmp_path):
    output, link = tmp_path / "out.ja", tmp_path / "link"
    output.write_text("old")
    output.chmod(0o660)
    link.symlink_to(output)
    dstrain.translate(trained, input=text / "dev.zh", output=link, beam=1)
    assert stat.S_IMODE(output.stat().st_mode) == 0o660 and link.is_symlink()
    assert len(output.read_text().splitlines()) == 12


@pytest.mark.slow
def test_output_adds_to_a_log_that_the_shell_has_opened(trained, text, tmp_path):
    log = tmp_path / "job.log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        command = [*DSTRAIN, "translate", trained, "--input", text / "dev.zh", "--beam=1"]
        subprocess.run([*command, "--output=/dev/stdout"], stdout=stream, check=True)
        dstrain.translate(trained, input=text / "dev.zh", output=log, beam=1)
        stream.write("later\n")
    lines = log.read_text().splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("earlier", 26, "later")


@pytest.mark.parametrize("exists", [False, True])
def test_a_stopped_export_leaves_nothing(trained, tmp_path, monkeypatch, exists):
    out = tmp_path if exists else tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        spec = export.transformer_spec.TransformerSpec
        patch.setattr(spec, "save", lambda *_: signal.raise_signal(signal.SIGTERM))
        dstrain.export(trained, out=out)
    assert not os.listdir(tmp_path)
    # What SIGKILL leaves.
    files.staging_path(out / "export" if exists else out).mkdir()
    assert (dstrain.export(trained, out=out) / "model.bin").exists()
    assert not list(tmp_path.glob(".*"))


def test_training_prunes_only_what_it_named(data, tmp_path):
    settings = {"checkpoint.every_steps": 1, "valid.every_steps": 1, "average.keep": 1}
    train_tiny(data, tmp_path, settings | {"train.max_steps": 1})
    mine = [
        shutil.copytree(tmp_path / "checkpoints/step-000000001", tmp_path / "checkpoints/step-0"),
        shutil.copy(
            tmp_path / "snapshots/step-000000001.safetensors",
            tmp_path / "snapshots/step-first.safetensors",
        ),
    ]
    train_tiny(data, tmp_path, settings)
    assert all(map(os.path.exists, mine))


@pytest.mark.parametrize("name", ["run.json", "slurm.json", "unsupported.json"])
def test_a_users_file_with_one_of_our_names_is_refused(data, tmp_path, capfd, name):
    (tmp_path / name).write_text('{"mine": 1}')
    assert name in refusal(capfd, *train_arguments(data, tmp_path))
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_job_does_not_replace_the_config_that_it_was_given(data, tmp_path):
    mine = tmp_path / "run" / "submitted" / "ds.json"
    mine.parent.mkdir(parents=True)
    mine.write_text('{"zero_optimization": {"stage": 1}}')
    job = train_tiny(
        data, tmp_path / "run", ds_config=mine, slurm=site_file(tmp_path), dry_run=True
    )
    assert str(mine) not in job["script"]


def test_demo_leaves_text_that_it_did_not_write(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(demo, "_SIZES", {"train": 5})
    write_corpus(tmp_path / "synthetic-text", {"train": 5})
    (mine := tmp_path / "synthetic-text" / "train.ja").write_text("mine")
    assert "other files" in refusal(capfd, "demo", "--out", tmp_path)
    assert mine.read_text() == "mine"


def test_without_flock_a_corpus_is_prepared(text, tmp_path, no_flock):
    splits = {"train": text / "test", "dev": text / "dev"}
    dstrain.prepare(out=tmp_path / "data", src="zh", tgt="ja", vocab_size=500, **splits)
    assert not list(tmp_path.glob("data/.*"))


def test_a_copied_study_that_goes_on_is_another_and_a_moved_one_is_not(tmp_path):
    def identity(path):
        record = Record(name="s", experiment=None, target_bleu=None, jobs={}, systems=[])
        with started(SimpleNamespace(record=record, copies={}), StudyFolder(path)):
            return record.id

    first = identity(tmp_path / "a")
    assert identity(shutil.copytree(tmp_path / "a", tmp_path / "b")) != first
    assert identity((tmp_path / "a").rename(tmp_path / "c")) == first
