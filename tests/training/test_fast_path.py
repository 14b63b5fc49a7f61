"""The compiled, replayed step on a CPU: a tape stands in for CUDA graphs."""

import json
from contextlib import closing
from functools import partial

import pytest
import torch
from support import assert_same_run, randomised, run_cli, tiny_task, train_arguments, train_tiny
from taping import Tape, taped
from torch._dynamo.utils import counters

from dstrain.cli.main import main
from dstrain.objectives import masking, mlm
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import Replay
from dstrain.training.engine import ds_config, fast_path
from dstrain.training.engine.step import Step
from dstrain.training.feed import Feed

CPU = torch.device("cpu")
OBJECTIVES = {
    "translation": ("translate-tiny", {}),
    "papers' translation": ("nakazawa-baseline", {}),
    "agreement": ("translate-tiny", {"objective.agreement": 1}),
    "mask-predict": ("imamura-equation2", {}),
    "drafts": ("mask-predict-tiny", {"objective.glancing": 0.5, "objective.correction": 0.3}),
    "mlm": ("mlm-tiny", {}),
    "streams": ("nakazawa-mlm", {}),
    "clm": ("mlm-tiny", {"objective.name": "clm"}),
    "tlm": ("mlm-tiny", {"objective.name": "tlm"}),
}


def path_of(run):
    return json.loads((run / "run.json").read_text())["engine"]


@pytest.fixture
def tracing(monkeypatch):
    """This traces the same graphs as the real compiler, which would take minutes to build them."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    counters.clear()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_step_recorded_on_one_batch_replays_on_others(data, name):
    recipe, overrides = OBJECTIVES[name]
    task = tiny_task(data, overrides | {"model.dropout": 0.2}, recipe)
    objective = randomised(task.new_objective())
    shape, groups = task.row_shape(objective), [list(objective.parameters())]
    eager, replayed = Step(objective, groups, CPU), Step(objective, groups, CPU)
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed, taped():
        replayed.record([sample.real for sample in feed.samples()])
        before = Tape.replays
        for number in range(10):
            (batch,), results = next(feed).batches, []
            for step in (eager, replayed):
                torch.manual_seed(number)
                step.scale.fill_(1 + number)
                results.append(list(step.passes(batch)))
            torch.testing.assert_close(*results, rtol=0, atol=0)
    assert Tape.replays - before == 20


@pytest.mark.parametrize("read", [float, lambda x: x.tolist(), torch.nonzero, lambda x: x[x > 0]])
def test_the_tape_refuses_what_a_graph_would(read):
    value = torch.ones(1)
    with taped(), pytest.raises(RuntimeError, match="reads from the device"):
        Replay(lambda: read(value) and None, CPU).record()


@pytest.mark.parametrize(
    ("recipe", "config", "checkpointing", "graphs"),
    [
        ("translate-tiny", "zero1_fp32", False, 5),
        ("translate-tiny", "zero2_fp32", False, 5),
        ("mask-predict-tiny", "zero0_fp32", True, 6),
    ],
)
@pytest.mark.slow
def test_compiled_layers_train_as_eager_ones_and_compile_once(
    data, tmp_path, monkeypatch, tracing, recipe, config, checkpointing, graphs
):
    settings = {
        "model": {"encoder_layers": 2, "decoder_layers": 2, "activation": "gelu"},
        "train": {"activation_checkpointing": checkpointing, "max_steps": 10},
        "optimizer.eps": 1e-4,
    }
    train_tiny(data, tmp_path / "eager", settings, recipe, ds_config=config)
    compiled_at_start, speed_up = [], fast_path.speed_up

    def noting(*arguments, **options):
        path = speed_up(*arguments, **options)
        compiled_at_start.append(counters["stats"]["unique_graphs"])
        return path

    monkeypatch.setattr("dstrain.training.engine.engine.speed_up", noting)
    settings["train"]["compile"] = True
    with taped():
        train_tiny(data, tmp_path / "fast", settings, recipe, ds_config=config)
    assert_same_run(tmp_path / "fast", tmp_path / "eager", 2e-4)
    path = path_of(tmp_path / "fast")
    assert (path["compiled"], path["fallback"]) == (True, None)
    assert path["replayed"] == (config != "zero2_fp32" and not checkpointing)
    # One for each kind of layer, the keys and values, and each output layer's loss.
    assert [counters["stats"]["unique_graphs"]] == compiled_at_start == [graphs]


@pytest.mark.parametrize("config", ["zero0_fp32", "zero2_fp32"])
def test_a_batch_that_outgrows_its_layout_runs_whole(data, tmp_path, monkeypatch, tracing, config):
    settings = {"model.activation": "gelu", "optimizer.eps": 1e-4}
    train_tiny(data, tmp_path / "roomy", settings, "mlm-tiny")
    tight = lambda objective, tokens: masking.most_masks(objective, tokens) * 3 // 4  # noqa: E731
    monkeypatch.setattr(mlm, "most_masks", tight)
    with taped():
        settings["train.compile"] = True
        train_tiny(data, tmp_path / "tight", settings, "mlm-tiny", ds_config=config)
    assert_same_run(tmp_path / "tight", tmp_path / "roomy", 2e-4)
    assert counters["stats"]["unique_graphs"] == 2


def _stale(self):
    """As a graph that reads a buffer which is no longer filled."""


def _failing(self):
    raise RuntimeError("CUDA error: out of luck\nand a long trace")


@pytest.mark.parametrize(("replay", "reason"), [(_stale, "its loss is"), (_failing, "out of luck")])
def test_a_faulty_fast_path_says_why_and_trains_on_the_plain_one(
    data, tmp_path, monkeypatch, capfd, replay, reason
):
    settings = {"model.dropout": 0.1, "model.init": "zero_output"}
    train_tiny(data, tmp_path / "plain", settings)
    monkeypatch.setattr(Tape, "replay", replay)
    monkeypatch.setattr("dstrain.decoding.workspace.can_record", lambda _: False)
    with taped():
        train_tiny(data, tmp_path / "run", settings)
    assert_same_run(tmp_path / "run", tmp_path / "plain")
    path = path_of(tmp_path / "run")
    assert reason in path["fallback"] and not path["replayed"]
    assert f"the fast one fails here: {path['fallback']}\n" in capfd.readouterr().err


def test_one_ranks_failure_puts_all_on_the_plain_path(data, monkeypatch):
    task = tiny_task(data)
    objective = randomised(task.new_objective())
    shape, step = task.row_shape(objective), Step(objective, [list(objective.parameters())], CPU)
    monkeypatch.setattr(Ranks, "gather", lambda _, own: [own, "rank 1 has no compiler"])
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed, taped():
        options = {"compiles": False, "replays": True}
        path = fast_path.speed_up(step, feed.samples(), Ranks.alone(), torch.float32, **options)
    assert path == fast_path.StepPath("grouped", fallback="rank 1 has no compiler")


@pytest.mark.slow
def test_without_a_compiler_the_layers_run_eagerly(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run_cli(*train_arguments(data, tmp_path / "run", {"train.compile": True}))
    assert done.returncode == 0 and "Training on the plain path" in done.stderr
    assert "compiler" in path_of(tmp_path / "run")["fallback"]


@pytest.mark.parametrize(
    ("settings", "config"), [({}, "zero3_fp32"), ({"model.width": 12}, "zero0_fp32")]
)
def test_what_cannot_be_compiled_is_not(data, tmp_path, capfd, settings, config):
    train_tiny(data, tmp_path, settings | {"train.compile": True}, ds_config=config)
    assert not path_of(tmp_path)["compiled"] and "not compiled" in capfd.readouterr().err


def test_only_a_run_that_repays_it_is_compiled(data):
    def repays(limit):
        train = tiny_task(data, {"train": {"tokens_per_update": 32768} | limit}).recipe.train
        return fast_path.repays_compiling(train, 40_000_000, 50_000_000, 7e14)

    assert repays({"max_steps": 20_000}) and repays({"max_steps": None, "max_epochs": 20})
    assert not repays({"max_steps": 200}) and not repays({"max_steps": None, "max_minutes": 1})


def test_gpus_default_to_stage_1_while_the_model_fits(monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(ds_config, "has_native_bf16", lambda _: True)
    monkeypatch.setattr(ds_config, "has_native_fp16", lambda _: True)
    properties = type("Properties", (), {"total_memory": 16e9})
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    cases = [(1, 9e8), (8, 3e8), (8, 9e8)]
    names = [ds_config.load_engine_settings(None, gpu, *case).name for case in cases]
    assert names == ["zero1_bf16", "zero1_bf16", "zero2_bf16"]


def test_doctor_compares_the_paths_and_prints_both_speeds(capfd):
    with taped():
        assert main(["doctor"]) == 0
    assert "plain tokens/s    fast tokens/s" in capfd.readouterr().out
