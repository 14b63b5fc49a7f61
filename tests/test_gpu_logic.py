"""What a CPU can show of the GPU path: compiled layers, no waiting on the device, the profile."""

import json
from functools import partialmethod

import pytest
import torch
from support import assert_same_run, randomised, run_cli, tiny_task, train_arguments, train_tiny
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode

from dstrain.distributed import Ranks
from dstrain.model.transformer import Transformer
from dstrain.objectives.base import Row
from dstrain.training import compiling, ds_config


@pytest.mark.parametrize(
    ("recipe", "config", "checkpointing"),
    [("translate-tiny", "zero2_fp32", False), ("mask-predict-tiny", "zero0_fp32", True)],
)
def test_compiled_layers_train_as_eager_ones(
    data, tmp_path, monkeypatch, recipe, config, checkpointing
):
    # This traces the same graphs as the real compiler, which would take minutes to build them.
    tracing = partialmethod(Transformer.compile_layers, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(Transformer, "compile_layers", tracing)
    monkeypatch.setattr(compiling, "_compiler_failure", lambda _: None)
    torch.compiler.reset()
    counters.clear()
    settings = {
        "model": {"encoder_layers": 2, "decoder_layers": 2, "activation": "gelu"},
        "train.activation_checkpointing": checkpointing,
        "optimizer.eps": 1e-4,
    }
    for name, compiles in (("eager", False), ("compiled", True)):
        overrides = settings | {"train.compile": compiles}
        train_tiny(data, tmp_path / name, overrides, recipe, ds_config=config)
    assert_same_run(tmp_path / "compiled", tmp_path / "eager", 2e-4)
    # A graph for each part, and not for each layer or step.
    assert 4 <= counters["stats"]["unique_graphs"] <= (4 if recipe == "translate-tiny" else 8)


def test_zero3_has_its_own_linear_only_while_it_trains(data, tmp_path):
    plain, used = torch._C._nn.linear, set()

    def note(module, _):
        if isinstance(module, torch.nn.Linear) and hasattr(module.weight, "ds_id"):
            used.add(torch.nn.functional.linear)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        train_tiny(data, tmp_path, ds_config="zero3_fp32")
    assert used and plain not in used and torch.nn.functional.linear is plain


def test_without_a_compiler_the_layers_run_eagerly(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run_cli(*train_arguments(data, tmp_path / "run", {"train.compile": True}))
    assert done.returncode == 0 and "no compiler works here" in done.stderr


def test_the_defaults_on_a_gpu(data, monkeypatch):
    gpu, cpu = torch.device("cuda"), torch.device("cpu")
    monkeypatch.setattr(compiling, "_compiler_failure", lambda _: None)
    model, odd = (tiny_task(data, {"model.width": n}).model_config.build() for n in (32, 24))
    cases = [(model, None, 2, gpu), (model, None, 3, gpu), (model, False, 2, gpu)]
    cases += [(model, None, 2, cpu), (odd, None, 2, gpu)]
    choices = [compiling.should_compile(*case, Ranks.alone(device)) for *case, device in cases]
    assert choices == [True, False, False, False, False]
    monkeypatch.setattr(ds_config, "has_native_bf16", lambda _: True)
    monkeypatch.setattr(ds_config, "has_native_fp16", lambda _: True)
    assert ds_config.load_engine_settings(None, gpu).name == "zero1_bf16"
    assert ds_config.load_engine_settings(None, gpu, 8).config["zero_optimization"]["overlap_comm"]


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.seen.add(operation)
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("translate-tiny", {}), ("mask-predict-tiny", {"objective.glancing": 0.5}), ("mlm-tiny", {})],
)
def test_no_pass_needs_a_value_from_the_device(data, recipe, overrides):
    task = tiny_task(data, overrides, recipe)
    objective = randomised(task.new_objective())
    split = next(iter(task.sources.values())).split
    block = objective.frame(task.corpus.read_block(split, 0))
    row = Row(block, task.language_ids(split), [0])
    batch = objective.collate([row], [len(side.tokens) + 1 for side in block])
    with Operations() as operations:
        objective(batch)["loss"].backward()
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # Indexing has the tag for the sake of boolean masks, which would show as `nonzero`.
    suspects = operations.seen - {torch.ops.aten.index.Tensor}
    assert len(suspects) > 20 and not [each for each in suspects if waits & set(each.tags)]


def test_profile_writes_a_trace_and_changes_nothing(data, tmp_path):
    settings, run = {"train.max_steps": 10}, tmp_path / "profiled"
    done = run_cli(*train_arguments(data, run, settings, "--profile"))
    assert done.returncode == 0
    for kind in ("matrix products", "attention", "optimiser", "the whole step"):
        assert kind in done.stderr
    events = json.loads((run / "profile" / "rank-0.json").read_text())["traceEvents"]
    assert len({each["name"] for each in events if each["name"].startswith("ProfilerStep")}) == 3
    train_tiny(data, tmp_path / "plain", settings)
    assert_same_run(run, tmp_path / "plain")
