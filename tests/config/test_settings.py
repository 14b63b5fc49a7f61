"""Recipes, schedules and DeepSpeed files."""

import json

import pytest
import torch
from support import assert_same_run, give_cpu_fp16, refusal, train_arguments, train_tiny

from dstrain.base.errors import UserError
from dstrain.config.recipe import load_recipe, parse_overrides
from dstrain.config.shipped import shipped_names
from dstrain.training.engine import ds_config
from dstrain.training.schedule import learning_rate, nearest_limit

CPU = torch.device("cpu")


# test_finetune.py trains the others, which need a parent.
@pytest.mark.parametrize(
    "name", [name for name in shipped_names("recipes", ".yaml") if "finetune" not in name]
)
@pytest.mark.slow
def test_every_shipped_recipe_trains(data, tmp_path, name):
    assert (
        train_tiny(data, tmp_path, {"train.max_steps": 2}, name, ds_config="zero0_fp32")["dev_loss"]
        < 10
    )


def test_a_recipe_file_extends_another_and_overrides_come_last(tmp_path):
    (tmp_path / "base.yaml").write_bytes(
        b"\xef\xbb\xbfextends: translate-tiny\r\nseed: 3\r\noptimizer:\r\n  lr: 1e-3\r\n"
    )
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\ntrain.max_steps: 7\nlog:\n")
    words = [
        "seed=010",
        "optimizer.betas=[0.8, 0.9]",
        "train.max_minutes=0.5",
        "train.max_steps=null",
        "tracking.experiment=no",
    ]
    recipe = load_recipe(tmp_path / "mine.yaml", parse_overrides(words))
    assert (recipe.seed, recipe.model.width, recipe.optimizer.lr, recipe.optimizer.betas) == (
        10,
        192,
        1e-3,
        (0.8, 0.9),
    )
    assert (recipe.train.max_steps, recipe.train.max_minutes, recipe.tracking.experiment) == (
        None,
        0.5,
        "no",
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["translate-tiny", "train.max_step=5"], "Did you mean train.max_steps?"),
        (["dropout=0.1", "translate-tiny"], "Did you mean model.dropout?"),
        (["translate-tiny", "train.max_steps=many"], "train.max_steps='many' is not valid"),
        (["translate-tiny", "optimizer.lr=nan"], "optimizer.lr"),
        (["translate-tiny", "model.heads=5"], "multiple of twice model.heads"),
        (["translate-tiny", "model.causal_decoder=false"], "needs model.causal_decoder=true"),
        (["translate-tiny", "train.max_steps", "5"], "key=value"),
        (["translate-tinny"], "Did you mean translate-tiny?"),
        (["translate-tiny", "--ds-config", "zero2_bf61"], "Did you mean zero2_bf16?"),
        (["translate-tiny", "--nproc", "0"], "--nproc"),
    ],
)
def test_mistakes_name_the_key_and_make_no_folder(data, tmp_path, capfd, words, message):
    assert message in refusal(capfd, "train", "--data", data, *words, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: [", "not valid YAML"),
        ("- a", "not a recipe"),
        ("extends: r.yaml", "extends itself"),
        ("train: {}\ntrain: {}", "train is repeated"),
        ("model: {widht: 3}", "r.yaml. Did you mean model.width"),
    ],
)
def test_a_bad_recipe_file_is_refused(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_the_papers_schedules():
    translation, lm = load_recipe("nakazawa-baseline"), load_recipe("nakazawa-mlm")
    rates = [
        learning_rate(translation.schedule, translation.optimizer.lr, step, 0.9)
        for step in (2000, 4000, 16000)
    ]
    assert rates == pytest.approx([(1e-7 + 1e-4) / 2, 1e-4, 5e-5])
    assert {learning_rate(lm.schedule, lm.optimizer.lr, step, 0.9) for step in (1, 10**6)} == {1e-4}


def test_our_schedule_decays_to_the_nearest_limit():
    overrides = {
        "schedule": {"warmup_steps": 10, "decay_fraction": 0.5},
        "train": {"max_steps": 100, "max_minutes": 5},
    }
    recipe = load_recipe("translate-tiny", overrides)
    assert [
        learning_rate(recipe.schedule, 1, step, step / 100) for step in (5, 10, 50, 75, 100)
    ] == [0.5, 1, 1, 0.5, 0]
    assert nearest_limit(recipe.train, 50, 1000, 0.2) == (0.5, "max_steps")
    assert nearest_limit(recipe.train, 50, 1000, 0.7) == (0.7, "max_minutes")
    unlimited = load_recipe("translate-tiny").train
    assert nearest_limit(unlimited, 50, unlimited.default_epochs, 0) == (1, "max_epochs")


def settings_of(folder, config):
    (folder / "ds.json").write_text(json.dumps(config))
    return ds_config.load_engine_settings(folder / "ds.json", CPU)


@pytest.mark.parametrize(("is_native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_the_default_and_auto_follow_the_hardware(tmp_path, monkeypatch, is_native, precision):
    monkeypatch.setattr(ds_config, "has_native_bf16", lambda _: is_native)
    assert ds_config.load_engine_settings(None, CPU).precision == precision
    assert (
        settings_of(tmp_path, {"fp16": {"enabled": "auto"}, "bf16": {"enabled": "auto"}}).precision
        == precision
    )


def test_shipped_configs_are_what_they_are_named_and_need_no_correction(monkeypatch):
    give_cpu_fp16(monkeypatch, True)
    for name in shipped_names("ds_configs", ".json"):
        settings = ds_config.load_engine_settings(name, CPU)
        assert (
            name
            == f"zero{settings.stage}{'_offload' * bool(settings.offload)}_{settings.precision}"
        )
        assert not settings.corrections


@pytest.mark.parametrize(
    ("config", "stage", "precision"),
    [
        ({"bf16": {"enabled": True}}, 1, "bf16"),
        ({"bfloat16": {"enabled": True}, "zero_optimization": {"stage": 0}}, 1, "bf16"),
        ({"fp16": {"enabled": True}}, 1, "fp16"),
        (
            {
                "torch_autocast": {"enabled": True, "dtype": "float16"},
                "zero_optimization": {"stage": 2},
            },
            2,
            "fp16",
        ),
        (
            {
                "bf16": {"enabled": True},
                "data_types": {"grad_accum_dtype": "bf16"},
                "zero_optimization": {"stage": 2},
            },
            2,
            "bf16",
        ),
        ({"optimizer": {"type": "Muon"}, "zero_optimization": {"stage": 2}}, 2, "fp32"),
    ],
)
def test_settings_that_train_wrongly_are_corrected(tmp_path, monkeypatch, config, stage, precision):
    give_cpu_fp16(monkeypatch, True)
    settings = settings_of(tmp_path, config)
    assert (settings.stage, settings.precision, len(settings.corrections)) == (stage, precision, 1)
    assert not {"torch_autocast", "optimizer"} & settings.config.keys()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"fp16": {"enabled": true}}', "this device lacks"),
        ('{"fp16": {"enabled": true}, "bf16": {"enabled": true}}', "both"),
        (
            '{"bf16": {"enabled": true, "bf16_master_weights_and_grads": true}}',
            "bf16_master_weights_and_grads",
        ),
        (
            '{"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}}',
            "offload_param",
        ),
        (
            '{"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}',
            "needs stage 3",
        ),
        ('{"zero_optimization": {"stage": 4}}', "stage must be"),
        ('{"zero_optimization": {"stage": 2, "bucket": 5}}', "bucket"),
        ('{"zero_optimisation": {"stage": 2}}', "Did you mean zero_optimization?"),
        ('{"zero_optimization": 2}', "wrong type"),
        ('{"zero_optimization": ', "not valid JSON"),
        ("\n", "is empty"),
        ('{"bf16": {"enabled": "false"}}', "bf16.enabled is the text"),
        ('{"zero_optimization": {"stage": 2, "cpu_offload": "False"}}', "cpu_offload is the text"),
    ],
)
def test_configs_that_cannot_train_rightly_are_refused(
    data, tmp_path, monkeypatch, capfd, content, message
):
    give_cpu_fp16(monkeypatch, False)
    (tmp_path / "ds.json").write_text(content)
    assert message in refusal(
        capfd, *train_arguments(data, tmp_path / "run", {}, "--ds-config", tmp_path / "ds.json")
    )


@pytest.mark.parametrize("stage", [1, 3])
@pytest.mark.slow
def test_a_file_written_for_another_trainer_trains_the_same_model(
    data, tmp_path, monkeypatch, stage
):
    monkeypatch.setattr(ds_config, "has_native_bf16", lambda _: False)
    auto = dict.fromkeys
    config = auto(
        ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_clipping"], "auto"
    ) | {
        "gradient_accumulation_steps": 4,
        "steps_per_print": 1,
        "fp16": {"enabled": "auto", "loss_scale": 0},
        "bf16": {"enabled": "auto"},
        "optimizer": {
            "type": "AdamW",
            "params": auto(["lr", "betas", "eps", "weight_decay"], "auto"),
        },
        "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": "auto"}},
        "zero_optimization": auto(["reduce_bucket_size", "stage3_prefetch_bucket_size"], "auto")
        | {
            "stage": stage,
            "overlap_comm": True,
            "sub_group_size": 2e3,
            "stage3_param_persistence_threshold": 0,
        }
        | {
            "offload_optimizer": {"device": "cpu", "pin_memory": True},
            "offload_param": {"device": "none"},
        },
    }
    (tmp_path / "ds.json").write_text("\ufeff// A comment.\n" + json.dumps(config), "utf-8")
    train_tiny(data, tmp_path / "theirs", {"optimizer.eps": 1e-4}, ds_config=tmp_path / "ds.json")
    train_tiny(data, tmp_path / "ours", {"optimizer.eps": 1e-4})
    assert_same_run(tmp_path / "theirs", tmp_path / "ours", 2e-5)
