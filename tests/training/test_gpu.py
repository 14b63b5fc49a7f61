"""Training on a real GPU: pytest -n0 -m gpu"""

import json

import pytest
import torch
from support import (
    ZH_JA,
    assert_same_run,
    metrics,
    randomised,
    read_pairs,
    run_cli,
    summary,
    tiny_task,
    train_arguments,
    train_tiny,
    train_until_crash,
)

import dstrain
from dstrain.evaluation.scores import corpus_bleu
from dstrain.objectives.base import Row
from dstrain.runtime.devices import choose_device

pytestmark = pytest.mark.gpu
# Without a kink or a tiny divisor, rounding stays small.
SMOOTH = {"model.activation": "gelu", "optimizer.eps": 1e-4, "train.max_steps": 12}
EAGER = SMOOTH | {"train.compile": False}


@pytest.fixture(scope="module")
def on_cpu(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        assert run_cli(*train_arguments(data, out, EAGER)).returncode == 0
    return out


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("stage", ["0", "1", "2", "3", "2_offload", "3_offload"])
def test_each_stage_follows_the_cpu(data, on_cpu, tmp_path, stage, precision):
    train_tiny(data, tmp_path, EAGER, ds_config=f"zero{stage}_{precision}")
    tolerance = 2e-3 if precision == "fp32" else 0.1
    assert metrics(tmp_path) == pytest.approx(metrics(on_cpu), abs=tolerance)


@pytest.mark.parametrize("compiles", [None, True])
@pytest.mark.parametrize("config", ["zero0_fp32", "zero0_bf16", "zero1_bf16", "zero1_fp16"])
def test_the_fast_path_follows_the_cpu(data, on_cpu, tmp_path, config, compiles):
    train_tiny(data, tmp_path, SMOOTH | {"train.compile": compiles}, ds_config=config)
    path = json.loads((tmp_path / "run.json").read_text())["engine"]
    expected = {"attention": "triton", "compiled": bool(compiles), "replayed": True}
    assert path.items() >= expected.items()
    if not summary(tmp_path)["skipped_steps"]:
        assert metrics(tmp_path) == pytest.approx(metrics(on_cpu), abs=0.1)


@pytest.mark.parametrize("recipe", ["nakazawa-baseline", "nakazawa-mlm", "mask-predict-tiny"])
def test_replayed_dropout_follows_the_seed_and_the_step(data, tmp_path, recipe):
    for name, compiles in (("eager", False), ("replayed", None)):
        settings = SMOOTH | {"model.dropout": 0.3, "train.compile": compiles}
        train_tiny(data, tmp_path / name, settings, recipe)
    assert json.loads((tmp_path / "replayed" / "run.json").read_text())["engine"]["replayed"]
    assert_same_run(tmp_path / "replayed", tmp_path / "eager", 2e-3)


def test_doctor_times_the_fast_path():
    (found,) = dstrain.doctor()["ranks"]
    assert found["fallback"] is None and found["fast_tokens_per_second"]


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_fp16_lowers_too_high_a_loss_scale_and_learns(data, tmp_path, stage):
    config = tmp_path / "fp16.json"
    scaling = '"fp16": {"enabled": true, "initial_scale_power": 26, "hysteresis": 1}'
    config.write_text(f'{{"zero_optimization": {{"stage": {stage}}}, {scaling}}}')
    train_tiny(data, tmp_path / "run", EAGER | {"train.max_steps": 60}, ds_config=config)
    losses = [loss for loss in metrics(tmp_path / "run") if loss is not None]
    assert 0 < summary(tmp_path / "run")["skipped_steps"] < 25 and losses[-1] < 0.8 * losses[0]


def test_a_resume_at_another_stage_equals_an_unbroken_run(data, on_cpu, tmp_path):
    settings = EAGER | {"checkpoint.every_steps": 4}
    train_until_crash(data, tmp_path, settings, 7, ds_config="zero3_fp32")
    train_tiny(data, tmp_path, settings, ds_config="zero1_fp32")
    assert_same_run(tmp_path, on_cpu, 5e-3)


@pytest.mark.parametrize("recipe", ["translate-tiny", "mask-predict-tiny"])
def test_a_pass_never_waits_for_the_gpu(data, recipe):
    task, device = tiny_task(data, recipe=recipe), choose_device()
    objective = randomised(task.new_objective()).to(device, torch.bfloat16)
    block = objective.frame(task.corpus.read_block("train", 0))
    batch = objective.collate([Row(block, ZH_JA, [0])], [len(side.tokens) + 1 for side in block])
    objective(batch.to(device))["loss"].backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        objective(batch.to(device))["loss"].backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.grad.isfinite().all() for weight in objective.parameters())


@pytest.mark.parametrize(("recipe", "bleu"), [("translate-tiny", 90), ("mask-predict-tiny", 60)])
def test_the_defaults_learn_to_translate(data, text, tmp_path, capfd, recipe, bleu):
    torch.compiler.reset()
    shape = {"width": 128, "feed_forward_width": 256, "decoder_layers": 2}
    settings = {"model": shape, "train.max_steps": 500, "log.every_steps": 100}
    train_tiny(data, tmp_path, settings, recipe, ds_config=None, profile=True)
    sources, references = zip(*read_pairs(text / "test"), strict=True)
    assert (
        corpus_bleu(dstrain.Translator.load(tmp_path).translate(sources), references, "ja") > bleu
    )
    assert "matrix products" in capfd.readouterr().err
