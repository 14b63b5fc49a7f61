"""Any number of ranks, ZeRO stage, offload or micro-batch split trains the same model."""

import json
import shutil

import pytest
import torch
from rank_jobs import run_on_ranks
from support import (
    assert_same_run,
    best_weights,
    distance,
    give_cpu_fp16,
    metrics,
    summary,
    tiny_task,
    train_tiny,
)
from taping import taped

from dstrain.model.initialisation import initialise
from dstrain.training.engine.muon import MUON_GAIN, orthogonalise
from dstrain.training.feed import Feed
from dstrain.training.schedule import learning_rate

ROUNDING = 2e-5
# Clipping and decay are active. A large eps keeps Adam from magnifying rounding in tiny gradients,
# and GELU has no kink for rounding to cross.
COMMON = {
    "model.activation": "gelu",
    "optimizer.clip_norm": 0.5,
    "optimizer.weight_decay": 0.1,
    "optimizer.eps": 1e-4,
    "checkpoint.every_steps": 3,
}
METHODS = {
    "muon": {"overrides": COMMON},
    "adam": {
        "overrides": COMMON
        | {"optimizer.name": "adam", "model.bias": True, "model.output_bias": True}
    },
    "mlm": {"recipe": "mlm-tiny", "overrides": COMMON},
    "streams": {
        "recipe": "mlm-tiny",
        "overrides": COMMON | {"objective.streams": True, "model.language_embeddings": True},
    },
    "clm": {"recipe": "mlm-tiny", "overrides": COMMON | {"objective.name": "clm"}},
    "tlm": {"recipe": "mlm-tiny", "overrides": COMMON | {"objective.name": "tlm"}},
    "mask-predict": {"recipe": "imamura-equation2", "overrides": COMMON},
    "left-to-right": {"recipe": "mask-predict-tiny", "overrides": COMMON},
    "drafts": {
        "recipe": "mask-predict-tiny",
        "overrides": COMMON | {"objective.glancing": 0.5, "objective.correction": 0.3},
    },
    "frozen": {
        "overrides": COMMON | {"train.freeze": "tokens,encoder.layers.0.self_*,*.final_norm"}
    },
    "one-row": {"overrides": COMMON | {"train.tokens_per_update": 200}},
}
OPTIMIZERS, LANGUAGE_MODELS = ["muon", "adam"], ["mlm", "streams", "clm", "tlm"]
CONFIGS = [f"zero{stage}_fp32" for stage in range(4)] + ["zero2_offload_fp32", "zero3_offload_fp32"]
ROW_BY_ROW = {"train.micro_batch_tokens": 1}
LAYOUTS = {
    2: [(method, config) for method in [*OPTIMIZERS, "left-to-right"] for config in CONFIGS]
    + [("frozen", config) for config in CONFIGS[:4]]
    + [("mask-predict", "zero3_fp32"), ("drafts", "zero2_fp32"), ("drafts", "zero3_fp32")]
    + [(method, config) for method in LANGUAGE_MODELS for config in ("zero2_fp32", "zero3_fp32")],
    # Four rows on three ranks leave two with a micro-batch of no rows; one row leaves two idle.
    3: [
        (method, config)
        for method in ("muon", "one-row", "left-to-right")
        for config in ("zero0_fp32", "zero2_fp32", "zero3_fp32")
    ],
}
REPLAYED = {
    2: [("muon", "zero0_fp32"), ("adam", "zero1_fp32"), ("drafts", "zero1_fp32"), ("mlm", "small")],
    3: [("muon", "zero1_fp32"), ("one-row", "zero1_fp32"), ("frozen", "zero1_fp32")],
}
IN_PIECES = ["muon", "adam", "left-to-right"]
RESUMED = [
    ("muon", "zero3_fp32"),
    ("adam", "zero2_fp32"),
    ("frozen", "zero3_fp32"),
    ("mlm", "zero3_fp32"),
    ("streams", "zero2_fp32"),
    ("clm", "zero2_fp32"),
    ("tlm", "zero3_fp32"),
    ("left-to-right", "zero3_fp32"),
]


def job(data, out, method, config, extra=None):
    overrides = METHODS[method]["overrides"] | (extra or {})
    return METHODS[method] | {"data": data, "out": out, "ds_config": config, "overrides": overrides}


def cut_back_to_step_3(run, copy):
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("summary.json", "model", "step-*6"))
    return copy


@pytest.fixture(scope="module")
def references(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    for method in METHODS:
        train_tiny(**job(data, folder / method, method, "zero0_fp32"))
    return folder


@pytest.fixture(scope="module")
def on_ranks(data, references, tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp(f"ranks{count}") for count in LAYOUTS}
    for count, folder in folders.items():
        jobs = [
            job(data, folder / f"{method}-{config}", method, config, ROW_BY_ROW)
            for method, config in LAYOUTS[count]
        ]
        # Each flat parameter is then larger than a bucket, as on a GPU.
        buckets = {"stage": 1, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
        (folder / "buckets.json").write_text(json.dumps({"zero_optimization": buckets}))
        for method, config in REPLAYED[count]:
            out, file = folder / f"replayed-{method}", folder / "buckets.json"
            replayed = job(data, out, method, file if config == "small" else config, ROW_BY_ROW)
            jobs.append(replayed | {"replays": True})
        if count == 2:
            jobs += [
                job(
                    data,
                    cut_back_to_step_3(references / method, folder / f"resumed-{method}"),
                    method,
                    config,
                )
                for method, config in RESUMED
            ]
            small = {"sub_group_size": 2000, "max_live_parameters": 3000, "max_reuse_distance": 0}
            config = folder / "small.json"
            zero = {"stage": 3, "stage3_param_persistence_threshold": 0} | small
            config.write_text(json.dumps({"zero_optimization": zero}))
            jobs += [job(data, folder / f"small-{each}", each, config) for each in IN_PIECES]
        run_on_ranks(count, jobs, folder)
    return folders


@pytest.mark.parametrize("method", OPTIMIZERS)
def test_engine_equals_a_plain_torch_loop(data, references, method):
    task = tiny_task(data, METHODS[method]["overrides"])
    recipe, objective = task.recipe, task.new_objective()
    settings = recipe.optimizer
    initialise(objective.model, recipe.seed)
    shape = task.row_shape(objective)
    feed = Feed(task, objective, shape, range(shape.rows), shape.rows)
    weights = dict(objective.model.named_parameters())
    is_matrix = {
        name: method == "muon" and weight.dim() == 2 and "layers" in name
        for name, weight in weights.items()
    }
    momenta = {name: torch.zeros_like(weights[name]) for name in weights if is_matrix[name]}
    groups = []
    for name, weight in weights.items():
        scale = (256 / 32) ** 0.5 if method == "muon" and name == "tokens.weight" else 1.0
        decay = 0.1 / scale if method == "adam" or weight.dim() == 2 else 0.0
        groups += (
            [] if is_matrix[name] else [{"params": [weight], "scale": scale, "weight_decay": decay}]
        )
    adam = torch.optim.AdamW(groups, betas=settings.betas, eps=settings.eps)
    losses = []
    for step in range(1, 7):
        (batch,) = next(feed).batches
        loss = objective(batch)["loss"] / batch.counts.labels
        objective.zero_grad()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(weights.values(), 0.5) > 0.5
        rate = learning_rate(recipe.schedule, settings.lr, step, (step - 1) / 6)
        for group in adam.param_groups:
            group["lr"] = rate * group["scale"]
        adam.step()
        for name, momentum in momenta.items():
            weight = weights[name]
            momentum.lerp_(weight.grad, 1 - settings.momentum)
            update = orthogonalise(weight.grad.lerp(momentum, settings.momentum)[None])[0]
            gain = MUON_GAIN * (max(weight.shape) / min(weight.shape)) ** 0.5
            weight.data.mul_(1 - rate * 0.1).sub_(rate * gain * update)
        losses.append(loss.item())
    assert metrics(references / method) == pytest.approx(losses, abs=ROUNDING)
    assert distance(best_weights(references / method), objective.model.state_dict()) < ROUNDING


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("method", OPTIMIZERS)
@pytest.mark.slow
def test_each_stage_on_one_rank_row_by_row(data, references, tmp_path, method, config):
    result = train_tiny(**job(data, tmp_path, method, config, ROW_BY_ROW))
    assert result["zero_stage"] == int(config[4])
    assert_same_run(tmp_path, references / method, ROUNDING)


@pytest.mark.parametrize("config", ["zero0_fp32", "zero3_fp32"])
def test_activation_checkpointing_changes_nothing(data, tmp_path, config):
    for recomputes in (False, True):
        extra = {"train.activation_checkpointing": recomputes, "model.dropout": 0.2}
        train_tiny(**job(data, tmp_path / str(recomputes), "muon", config, extra))
    assert_same_run(tmp_path / "True", tmp_path / "False", ROUNDING)


@pytest.mark.parametrize(
    ("count", "method", "config"), [(count, *case) for count in LAYOUTS for case in LAYOUTS[count]]
)
@pytest.mark.slow
def test_several_ranks_equal_one(references, on_ranks, count, method, config):
    run = on_ranks[count] / f"{method}-{config}"
    assert summary(run)["world_size"] == count
    assert summary(run).get("dev_bleu") == summary(references / method).get("dev_bleu")
    assert_same_run(run, references / method, ROUNDING)


@pytest.mark.parametrize(
    ("count", "method"), [(count, method) for count in REPLAYED for method, _ in REPLAYED[count]]
)
@pytest.mark.slow
def test_replayed_steps_on_several_ranks_equal_eager_ones(references, on_ranks, count, method):
    run = on_ranks[count] / f"replayed-{method}"
    assert json.loads((run / "run.json").read_text())["engine"]["replayed"]
    assert_same_run(run, references / method, ROUNDING)


@pytest.mark.parametrize("config", ["zero0_fp32", "zero0_bf16", "zero1_bf16"])
@pytest.mark.slow
def test_replayed_steps_with_dropout_are_exact_and_resume(data, tmp_path, config):
    extra = ROW_BY_ROW | {"model.dropout": 0.1, "model.attention_dropout": True}
    train_tiny(**job(data, tmp_path / "eager", "muon", config, extra))
    with taped():
        train_tiny(**job(data, tmp_path / "whole", "muon", config, extra))
        run = cut_back_to_step_3(tmp_path / "whole", tmp_path / "resumed")
        train_tiny(**job(data, run, "muon", config, extra))
    assert json.loads((run / "run.json").read_text())["engine"]["replayed"]
    assert_same_run(tmp_path / "whole", tmp_path / "eager")
    assert_same_run(run, tmp_path / "eager")


@pytest.mark.parametrize("method", IN_PIECES)
@pytest.mark.slow
def test_stage_3_with_buckets_smaller_than_the_model(references, on_ranks, method):
    assert_same_run(on_ranks[2] / f"small-{method}", references / method, ROUNDING)


@pytest.mark.parametrize("method", [method for method, _ in RESUMED])
@pytest.mark.slow
def test_one_rank_resumes_on_two(references, on_ranks, method):
    assert_same_run(on_ranks[2] / f"resumed-{method}", references / method, ROUNDING)


@pytest.mark.parametrize(
    ("count", "saved", "resumed"),
    [
        (2, "zero2_fp32", "zero3_fp32"),
        (2, "zero0_fp32", "zero1_fp32"),
        (3, "zero3_fp32", "zero0_fp32"),
    ],
)
@pytest.mark.slow
def test_several_ranks_resume_on_one(data, references, on_ranks, tmp_path, count, saved, resumed):
    run = cut_back_to_step_3(on_ranks[count] / f"muon-{saved}", tmp_path / "run")
    train_tiny(**job(data, run, "muon", resumed))
    assert_same_run(run, references / "muon", ROUNDING)


@pytest.mark.parametrize(
    "config",
    [
        "zero0_bf16",
        "zero1_bf16",
        "zero2_bf16",
        "zero3_bf16",
        "zero2_offload_bf16",
        "zero3_offload_bf16",
    ],
)
@pytest.mark.slow
def test_bf16_follows_fp32_and_resumes_exactly(data, references, tmp_path, config):
    train_tiny(**job(data, tmp_path / "whole", "muon", config, ROW_BY_ROW))
    assert metrics(tmp_path / "whole") == pytest.approx(metrics(references / "muon"), abs=0.02)
    assert metrics(tmp_path / "whole", "gradient_norm") == pytest.approx(
        metrics(references / "muon", "gradient_norm"), rel=0.05
    )
    run = cut_back_to_step_3(tmp_path / "whole", tmp_path / "resumed")
    train_tiny(**job(data, run, "muon", config, ROW_BY_ROW))
    assert_same_run(run, tmp_path / "whole")


@pytest.mark.parametrize("config", ["zero0_bf16", "zero1_bf16", "zero3_bf16"])
@pytest.mark.slow
def test_mask_predict_in_bf16_follows_fp32(data, references, tmp_path, config):
    train_tiny(**job(data, tmp_path, "left-to-right", config))
    assert metrics(tmp_path) == pytest.approx(metrics(references / "left-to-right"), abs=0.05)
    assert all(weight.any() for weight in best_weights(tmp_path).values())


@pytest.mark.parametrize(
    ("saved", "resumed"), [("zero3_offload_bf16", "zero0_fp32"), ("zero0_fp32", "zero2_bf16")]
)
def test_a_run_resumes_in_another_precision(data, references, tmp_path, saved, resumed):
    train_tiny(**job(data, tmp_path / "first", "adam", saved))
    run = cut_back_to_step_3(tmp_path / "first", tmp_path / "run")
    train_tiny(**job(data, run, "adam", resumed))
    assert metrics(run) == pytest.approx(metrics(references / "adam"), abs=0.02)
    assert metrics(run, "tokens") == metrics(references / "adam", "tokens")


def test_the_default_on_hardware_with_bf16_follows_fp32(data, references, tmp_path, monkeypatch):
    for module in ("ds_config", "engine"):
        monkeypatch.setattr(f"dstrain.training.engine.{module}.has_native_bf16", lambda _: True)
    assert train_tiny(**job(data, tmp_path, "muon", None))["ds_config"] == "zero1_bf16"
    assert metrics(tmp_path) == pytest.approx(metrics(references / "muon"), abs=0.02)


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.slow
def test_fp16_lowers_its_loss_scale_and_resumes_with_it(data, tmp_path, monkeypatch, stage):
    # Any CPU can emulate fp16; only the check is overridden.
    give_cpu_fp16(monkeypatch, True)
    config = tmp_path / "fp16.json"
    fp16 = {"enabled": True, "initial_scale_power": 21, "hysteresis": 1}
    config.write_text(json.dumps({"fp16": fp16, "zero_optimization": {"stage": stage}}))
    settings = {"train.max_steps": 12, "checkpoint.every_steps": 2, "checkpoint.keep": 6}
    result = train_tiny(**job(data, tmp_path / "whole", "muon", config, settings))
    assert 0 < result["skipped_steps"] < 10
    losses = [loss for loss in metrics(tmp_path / "whole") if loss is not None]
    assert losses[-1] < losses[0]
    run = tmp_path / "resumed"
    shutil.copytree(
        tmp_path / "whole",
        run,
        ignore=shutil.ignore_patterns("summary.json", "model", "step-*[468]", "step-*1?"),
    )
    with taped():
        train_tiny(**job(data, run, "muon", config, settings))
    assert metrics(run) == metrics(tmp_path / "whole")
    assert distance(best_weights(run), best_weights(tmp_path / "whole")) == 0


def test_orthogonalise_keeps_directions_and_levels_singular_values():
    generator = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(40, 16, generator=generator), full_matrices=False)
    matrix = 1e-4 * left * torch.logspace(0, -1.7, 16) @ right
    core = left.T @ orthogonalise(matrix[None])[0] @ right.T
    assert (core.diag() - 1).abs().max() < 0.18
    assert (core - core.diag().diag()).abs().max() < 1e-3
    in_bf16 = orthogonalise(matrix[None].bfloat16())[0].float()
    assert (torch.linalg.svdvals(in_bf16) - 1).abs().max() < 0.4
    assert not orthogonalise(torch.zeros(1, 4, 8)).any()
