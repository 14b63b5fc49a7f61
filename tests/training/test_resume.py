"""A run survives kills, full disks and bad numbers, and refuses to become another run."""

import json
import resource
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    DSTRAIN,
    assert_same_run,
    best_weights,
    distance,
    give_cpu_fp16,
    last_checkpoint,
    metrics,
    refusal,
    summary,
    train_arguments,
    train_tiny,
    train_until_crash,
    wait_for_step,
    wait_until,
)

import dstrain
from dstrain.base.errors import RunError
from dstrain.objectives.base import Objective
from dstrain.runs.folder import RunFolder
from dstrain.training import memory
from dstrain.training.checkpoints import files as checkpoints
from dstrain.training.checkpoints.files import list_checkpoints
from dstrain.training.engine.engine import Engine
from dstrain.training.feed import Feed
from dstrain.training.validation import Validator

RUN = {
    "train.max_steps": 24,
    "model.dropout": 0.1,
    "log.every_steps": 4,
    "valid.every_steps": 7,
    "checkpoint.every_steps": 5,
}


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train_tiny(data, out, RUN)
    return out


def assert_same_ending(run, reference):
    assert_same_run(run, reference)
    for key in ("step", "best", "validations_since_best", "cursors"):
        assert last_checkpoint(run).state[key] == last_checkpoint(reference).state[key]


@settings(max_examples=5)
@given(steps=st.lists(st.integers(1, 24), min_size=1, max_size=3))
def test_a_resumed_run_equals_an_unbroken_one(data, unbroken, tmp_path_factory, steps):
    out = tmp_path_factory.mktemp("resumed")
    for step in sorted(steps):
        train_until_crash(data, out, RUN, step)
        assert not (out / "summary.json").exists()
    train_tiny(data, out, RUN)
    assert_same_ending(out, unbroken)


@pytest.mark.slow
def test_sigkill_during_a_save_and_sigterm(data, tmp_path):
    settings = RUN | {"train.max_steps": 60, "checkpoint.every_steps": 1}
    train_tiny(data, tmp_path / "whole", settings)
    out = tmp_path / "killed"
    command = [*DSTRAIN, *train_arguments(data, out, settings)]
    with subprocess.Popen(command) as process:
        wait_for_step(out, 4)
        wait_until(lambda: any(out.glob("checkpoints/.*.partial")), pause=0.001)
        process.kill()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for_step(out, last_checkpoint(out).state["step"] // 4 * 4 + 8)
        process.terminate()
        assert "The same command resumes" in process.stderr.read()
    assert process.returncode == 75 and not (out / "summary.json").exists()
    train_tiny(data, out, settings)
    assert_same_ending(out, tmp_path / "whole")
    assert [path.name for path in sorted((out / "checkpoints").iterdir())] == [
        "step-000000059",
        "step-000000060",
    ]


def test_a_full_disk_loses_nothing(data, unbroken, tmp_path, capfd):
    train_until_crash(data, tmp_path, RUN, 12)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    # The system itself refuses the write: a model still fits in this, a checkpoint does not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (250_000, limits[1]))
    try:
        message = refusal(capfd, *train_arguments(data, tmp_path, RUN))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "Cannot write" in message and "free space" in message
    assert last_checkpoint(tmp_path).state["step"] == 10
    train_tiny(data, tmp_path, RUN)
    assert_same_ending(tmp_path, unbroken)


@pytest.mark.parametrize("name", ["rank-00000.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, unbroken, tmp_path, capfd, name):
    train_until_crash(data, tmp_path, RUN, 12)
    damaged = last_checkpoint(tmp_path).path / name
    damaged.write_bytes(damaged.read_bytes()[:-8] + bytes(8))
    train_tiny(data, tmp_path, RUN)
    assert "Falling back to step-000000005" in capfd.readouterr().err
    assert_same_ending(tmp_path, unbroken)


def test_with_no_whole_checkpoint_nothing_is_overwritten(data, tmp_path):
    train_until_crash(data, tmp_path, RUN, 9)
    (last_checkpoint(tmp_path).path / "rank-00000.safetensors").unlink()
    with pytest.raises(dstrain.UserError, match="No checkpoint"):
        train_tiny(data, tmp_path, RUN)
    assert len(metrics(tmp_path)) == 2


def test_a_finished_run_is_left_alone_unless_its_limit_grows(data, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "moved")
    assert train_tiny(data, out, RUN) == summary(unbroken)
    longer = train_tiny(data, out, RUN | {"train.max_steps": 32})
    assert metrics(out)[:6] == metrics(unbroken) and longer["steps"] == 32
    assert longer["hours"] > summary(unbroken)["hours"]


def test_other_settings_or_data_are_refused_by_name(data, text, unbroken, tmp_path, capfd):
    before = (unbroken / "run.json").read_text()
    for change, named in (
        ({"model.heads": 4}, "model.heads was 2, now 4"),
        ({"seed": 5}, "seed was 1"),
    ):
        assert named in refusal(capfd, *train_arguments(data, unbroken, RUN | change))
    common = {"src": "zh", "tgt": "ja", "train": text / "mono", "dev": text / "dev"}
    dstrain.prepare(out=tmp_path / "text", vocab=data, **common)
    message = refusal(capfd, *train_arguments(tmp_path / "text", unbroken, RUN))
    assert "data train was" in message and "vocabulary" not in message
    dstrain.prepare(out=tmp_path / "pieces", vocab_size=600, **common)
    assert "vocabulary zh was" in refusal(
        capfd, *train_arguments(tmp_path / "pieces", unbroken, RUN)
    )
    assert (unbroken / "run.json").read_text() == before


def test_a_folder_in_use_or_with_other_files_is_refused(data, tmp_path, capfd):
    with RunFolder(tmp_path).claimed():
        assert "Another job" in refusal(capfd, *train_arguments(data, tmp_path))
    (tmp_path / "thesis.tex").write_text("mine")
    assert "thesis.tex" in refusal(capfd, *train_arguments(data, tmp_path))


def test_early_stopping_keeps_the_best_model_across_a_resume(data, tmp_path, monkeypatch):
    bleu_at, snapshots, steps = {2: 5.0, 4: 9.0, 6: 8.0, 8: 7.0, 10: 8.5}, {}, []
    update = Engine.update
    monkeypatch.setattr(
        Engine, "update", lambda *arguments: steps.append(arguments[-1][-1]) or update(*arguments)
    )

    def scripted(self, objective, seconds_left):
        snapshots[steps[-1]] = objective.model.state_dict()
        return {"dev_loss": 1.0, "dev_bleu": bleu_at[steps[-1]]}

    monkeypatch.setattr(Validator, "__call__", scripted)
    overrides = RUN | {"valid.every_steps": 2, "valid.patience": 3, "checkpoint.every_steps": 7}
    train_until_crash(data, tmp_path, overrides, 9)
    result = train_tiny(data, tmp_path, overrides)
    assert (result["stopped_by"], result["steps"], result["best_step"], result["dev_bleu"]) == (
        "patience",
        10,
        4,
        9.0,
    )
    assert distance(best_weights(tmp_path), snapshots[4]) == 0


def poison(monkeypatch, is_bad_call):
    forward, calls = Objective.forward, []

    def poisoned(self, batch):
        sums = forward(self, batch)
        if self.training:
            calls.append(None)
            if is_bad_call(len(calls)):
                sums["loss"] = sums["loss"] * torch.nan
        return sums

    monkeypatch.setattr(Objective, "forward", poisoned)


@pytest.mark.parametrize(
    "config",
    [
        f"zero{stage}_{kind}"
        for stage in ("0", "1", "2", "3", "2_offload", "3_offload")
        for kind in ("fp32", "bf16")
    ],
)
@pytest.mark.slow
def test_a_non_finite_step_is_skipped_and_counted(data, tmp_path, monkeypatch, config):
    poison(monkeypatch, lambda call: call == 3)
    result = train_tiny(data, tmp_path, {"optimizer.clip_norm": 0}, ds_config=config)
    assert result["skipped_steps"] == 1
    assert [loss is None for loss in metrics(tmp_path)] == [False, False, True, False, False, False]
    assert all(weight.isfinite().all() for weight in best_weights(tmp_path).values())


def test_lasting_non_finite_steps_stop_the_run_and_keep_the_good_checkpoint(
    data, unbroken, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(RunError, match="not finite"):
        poison(patch, lambda call: call > 11)
        train_tiny(data, tmp_path, RUN | {"train.max_skipped_steps": 6})
    assert (
        last_checkpoint(tmp_path).state["step"] == 10 and not (tmp_path / "summary.json").exists()
    )
    train_tiny(data, tmp_path, RUN)
    assert metrics(tmp_path) == metrics(unbroken)


def test_lasting_overflow_in_fp16_stops_with_a_message_and_keeps_good_checkpoints(
    data, tmp_path, monkeypatch
):
    give_cpu_fp16(monkeypatch, True)
    poison(monkeypatch, lambda call: call > 4)
    with pytest.raises(RunError, match="last 25 steps"):
        train_tiny(
            data,
            tmp_path,
            {"train.max_steps": 50, "checkpoint.every_steps": 1},
            ds_config="zero1_fp16",
        )
    assert (tmp_path / "checkpoints" / "step-000000004").exists()


def test_a_run_that_left_nothing_can_be_replaced_and_is_not_charged_for(data, tmp_path):
    train_until_crash(data, tmp_path, {}, 3)
    usage = tmp_path / "usage.json"
    usage.write_text(json.dumps(json.loads(usage.read_text()) | {"hours": 5}))
    assert train_tiny(data, tmp_path, {"optimizer.lr": 1e-3})["hours"] < 5
    assert len(metrics(tmp_path)) == 6


def test_a_batch_too_large_for_memory_is_split_with_the_same_update(
    data, tmp_path, monkeypatch, capfd
):
    large = {"train.tokens_per_update": 8000, "train.max_steps": 3}
    large |= {"optimizer.eps": 1e-4, "model.activation": "gelu"}
    train_tiny(data, tmp_path / "roomy", large)
    monkeypatch.setattr(memory, "free_memory", lambda *_: 30e6)
    train_tiny(data, tmp_path / "tight", large)
    assert "does not fit in memory" in capfd.readouterr().err
    assert_same_run(tmp_path / "tight", tmp_path / "roomy", 1e-4)
    monkeypatch.setattr(memory, "free_memory", lambda *_: 1e6)
    assert "activation_checkpointing" in refusal(capfd, *train_arguments(data, tmp_path / "none"))
    assert not checkpoints.list_checkpoints(tmp_path / "none" / "checkpoints")


def test_a_limit_shorter_than_start_up_still_gives_a_model(data, tmp_path):
    result = train_tiny(data, tmp_path, {"train.max_minutes": 1e-6})
    assert (result["stopped_by"], result["steps"], result["best_step"]) == ("max_minutes", 1, 1)
    assert "dev_loss" in result and "dev_bleu" not in result


def test_minutes_add_up_across_resumes_and_drive_the_decay(data, tmp_path):
    limited = {
        "train.max_steps": None,
        "train.max_minutes": 60,
        "checkpoint.every_steps": 2,
        "schedule.decay_fraction": 0.5,
    }
    train_until_crash(data, tmp_path, limited, 5)
    usage = tmp_path / "usage.json"
    usage.write_text(json.dumps(json.loads(usage.read_text()) | {"hours": 0.75}))
    train_until_crash(data, tmp_path, limited, 7)
    rates = metrics(tmp_path, "learning_rate")
    assert rates[-1] == pytest.approx(rates[3] / 2, rel=0.2)
    usage.write_text(json.dumps(json.loads(usage.read_text()) | {"hours": 1.0}))
    result = train_tiny(data, tmp_path, limited)
    assert (result["stopped_by"], result["steps"]) == ("max_minutes", 6)
    assert (tmp_path / "model" / "model.safetensors").exists()


@pytest.mark.slow
def test_fine_tuning_that_only_harms_keeps_the_starting_model(data, trained, tmp_path):
    ruinous = {"model.width": 64, "model.feed_forward_width": 128, "optimizer.lr": 1.0}
    train_until_crash(data, tmp_path, ruinous, 2, init=trained)
    result = train_tiny(data, tmp_path, ruinous, init=trained, ds_config="zero3_fp32")
    start, end = metrics(tmp_path, "dev_bleu")
    assert result["best_step"] == 0 and result["dev_bleu"] == start > end
    assert distance(best_weights(tmp_path), best_weights(trained)) == 0


def test_a_data_error_on_the_way_saves_first(data, unbroken, tmp_path, monkeypatch):
    following, calls = Feed.__next__, []

    def failing(self):
        calls.append(None)
        if len(calls) == 14:
            raise OSError("Stale file handle")
        return following(self)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Stale"):
        patch.setattr(Feed, "__next__", failing)
        train_tiny(data, tmp_path, RUN)
    assert last_checkpoint(tmp_path).state["step"] > 10
    train_tiny(data, tmp_path, RUN)
    assert_same_ending(tmp_path, unbroken)


def test_checkpoints_follow_the_clock(data, tmp_path, monkeypatch):
    now, update = [0.0], Engine.update

    def taking_a_minute(*arguments):
        now[0] += 60
        return update(*arguments)

    monkeypatch.setattr(Engine, "update", taking_a_minute)
    monkeypatch.setattr("dstrain.training.clock.time", SimpleNamespace(monotonic=lambda: now[0]))
    settings = {"checkpoint": {"every_minutes": 2.5, "keep": 9}, "train.max_steps": 10}
    train_tiny(data, tmp_path, settings)
    # The clock is read before a step, and the save follows that step.
    assert [int(path.name[5:]) for path in list_checkpoints(tmp_path / "checkpoints")] == [4, 8, 10]
