"""The `finetune` recipes, frozen weights, and parents with other vocabularies."""

import json
import shutil

import pytest
import torch
import yaml
from rank_jobs import run_on_ranks
from support import (
    assert_same_run,
    best_weights,
    last_checkpoint,
    metrics,
    randomised,
    tiny_task,
    train_tiny,
)

import dstrain
from dstrain.config.recipe import as_yaml, load_recipe
from dstrain.data.sentences import Sentences
from dstrain.model.initialisation import initialise
from dstrain.model.inputs import as_packed
from dstrain.model.layers import Memory
from dstrain.model.stored import StoredModel
from dstrain.model.transfer import copy_stack
from dstrain.runs.records import Origin, Provenance

SHORT = {
    "train.tokens_per_update": 1100,
    "train.max_steps": 6,
    "schedule.warmup_steps": 2,
    "log.every_steps": 1,
    "checkpoint.every_steps": 3,
    "tracking.mlflow": False,
}
# Dropout differs by rank, and these keep rounding small.
EXACT = {"model.dropout": 0, "optimizer.eps": 1e-4}


def finetune(data, out, parent, overrides=None, recipe="finetune", ds_config="zero0_fp32"):
    settings = SHORT | (overrides or {})
    dstrain.train(recipe, data=data, out=out, init=parent, ds_config=ds_config, overrides=settings)
    return json.loads((out / "run.json").read_text())


def unchanged(run, parent):
    """The names of the copied weights that the last checkpoint has as the parent has them."""
    checkpoint, theirs = last_checkpoint(run), best_weights(parent)
    copied = json.loads((run / "run.json").read_text())["parents"]["copied"]
    return {
        name
        for name, origin in copied.items()
        if torch.equal(checkpoint.weight(name, theirs[origin].shape), theirs[origin])
    }


@pytest.fixture(scope="module")
def encoder(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("encoder")
    train_tiny(data, out, {"model.encoder_layers": 3, "model.activation": "gelu"}, "mlm-tiny")
    return out


def test_an_encoder_gives_its_shape_and_gets_a_shallow_decoder(data, encoder, tmp_path):
    record = finetune(data, tmp_path, encoder)
    shape = {"width": 32, "activation": "gelu", "encoder_layers": 3, "decoder_layers": 2}
    assert record["recipe"]["model"].items() >= (shape | {"dropout": 0.1}).items()
    assert all("cross_attention" in name for name in record["parents"]["fresh"])
    assert metrics(tmp_path)[-1] < metrics(tmp_path)[0]


def test_a_key_at_its_usual_default_survives_being_written_out(data, encoder, tmp_path):
    written = yaml.safe_load(as_yaml(load_recipe("finetune", {"model.decoder_layers": 6})))
    shape = finetune(data, tmp_path, encoder, recipe=written)["recipe"]["model"]
    assert (shape["width"], shape["decoder_layers"]) == (32, 6)


@pytest.mark.parametrize("parent", ["trained", "parallel_model"])
def test_a_translator_is_taken_whole(data, tmp_path, request, parent):
    parent = request.getfixturevalue(parent)
    record = finetune(data, tmp_path, parent, {"train.freeze_steps": 100})
    assert record["parents"]["fresh"] == [] and not unchanged(tmp_path, parent)
    assert record["recipe"]["objective"]["name"] == StoredModel.load(parent).config.objective


def test_masked_lm_training_goes_on(data, encoder, tmp_path):
    record = finetune(data, tmp_path, encoder, {"train.max_steps": 60}, "finetune-mlm")
    assert record["parents"]["fresh"] == []
    before, after = metrics(tmp_path, "dev_loss")
    assert after < before


@pytest.mark.parametrize(
    ("overrides", "has_parent", "message"),
    [
        ({}, False, "Add --init"),
        ({"model.width": 64}, True, "model.width=32, not 64"),
        ({"train.freeze": "encodr"}, True, "names no weight. Did you mean encoder"),
        ({"train.freeze": "*"}, True, "names every weight"),
    ],
)
def test_refusals_write_nothing(data, encoder, tmp_path, overrides, has_parent, message):
    with pytest.raises(dstrain.UserError, match=message):
        finetune(data, tmp_path / "run", encoder if has_parent else None, overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("config", ["zero0_fp32", "zero1_bf16", "zero2_bf16", "zero3_bf16"])
def test_frozen_weights_keep_every_bit(data, encoder, tmp_path, config):
    finetune(data, tmp_path, encoder, {"train.freeze": "tokens,encoder.layers.1"}, ds_config=config)
    theirs, ours = best_weights(encoder), best_weights(tmp_path)
    frozen = {name for name in theirs if name.startswith(("tokens.", "encoder.layers.1."))}
    assert unchanged(tmp_path, encoder) == frozen
    assert all(torch.equal(ours[name], theirs[name]) for name in frozen)


def test_copied_weights_wait_for_the_fresh_ones(data, encoder, tmp_path):
    record = finetune(data, tmp_path / "held", encoder, {"train.freeze_steps": 6})
    held = {name for name in record["parents"]["copied"] if not name.startswith("decoder.")}
    assert unchanged(tmp_path / "held", encoder) == held
    finetune(data, tmp_path / "thawed", encoder, {"train.freeze_steps": 5})
    assert not unchanged(tmp_path / "thawed", encoder)


@pytest.mark.slow
def test_ranks_resume_across_the_thaw_without_the_parent(data, encoder, tmp_path):
    parent = shutil.copytree(encoder, tmp_path / "parent")
    settings = EXACT | {"train.freeze_steps": 4, "train.freeze": "encoder.layers.0"}
    finetune(data, tmp_path / "whole", parent, settings)
    shutil.rmtree(parent)
    later = shutil.ignore_patterns("summary.json", "model", "step-*6")
    outs = {stage: tmp_path / str(stage) for stage in range(4)}
    settings |= {"model.encoder_layers": 3, "model.decoder_layers": 2}
    job = {"recipe": "finetune", "data": data, "init": parent, "overrides": SHORT | settings}
    for out in outs.values():
        shutil.copytree(tmp_path / "whole", out, ignore=later)
    jobs = [job | {"out": out, "ds_config": f"zero{stage}_fp32"} for stage, out in outs.items()]
    run_on_ranks(2, jobs, tmp_path)
    for out in outs.values():
        assert_same_run(out, tmp_path / "whole", 2e-5)


def prepared(text, out, src="zh", tgt="ja", **options):
    splits = {split: text / split for split in ("train", "dev")}
    dstrain.prepare(out=out, src=src, tgt=tgt, **splits, **options)
    return out


def test_the_advice_about_another_vocabulary_works(text, data, trained, tmp_path):
    other = prepared(text, tmp_path / "other", vocab_size=560)
    with pytest.raises(dstrain.UserError, match=f"than {other} has .* --vocab {trained}.$"):
        finetune([other, data], tmp_path / "run", trained)
    finetune(prepared(text, tmp_path / "same", vocab=trained), tmp_path / "run", trained)
    assert metrics(tmp_path / "run", "dev_loss")[0] == pytest.approx(
        metrics(trained, "dev_loss")[-1], abs=1e-3
    )


def test_a_vocabulary_that_cannot_be_matched_is_carried_over_by_spelling(text, trained, tmp_path):
    # The same text under another language's name, which the parent's vocabulary does not cover.
    for split in ("train", "dev"):
        for ours, theirs in (("yue", "zh"), ("ja", "ja")):
            shutil.copy(text / f"{split}.{theirs}", tmp_path / f"{split}.{ours}")
    other = prepared(tmp_path, tmp_path / "data", "yue", vocab=trained, vocab_size=500)
    finetune(other, tmp_path / "run", trained)
    assert metrics(tmp_path / "run", "dev_loss")[0] < metrics(trained, "dev_loss")[-1] + 1


def test_a_post_norm_encoder_keeps_its_function_inside_the_decoder(data):
    shape = {"model.norm_position": "post", "model.bias": True, "model.encoder_layers": 2}
    tasks = [
        tiny_task(data, shape, "mlm-tiny"),
        tiny_task(data, shape | {"model.decoder_layers": 2, "model.init": "zero_output"}),
    ]
    parent, child = (task.stored(task.new_objective()) for task in tasks)
    randomised(parent.transformer)
    initialise(child.transformer, 1)
    copy_stack(parent, child, "decoder")
    text = as_packed(Sentences.from_lists([[5, 6, 7, 8]]), 0)
    attend = child.transformer.decoder.attention(text.own, text.own)
    hidden, memory = torch.randn(4, 32), Memory(*torch.randn(2, 4, 2, 16), attend)
    ours = child.transformer.decoder.layers[0](hidden, None, attend, memory)
    theirs = parent.transformer.encoder.layers[0](hidden, None, attend, None)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    last = child.transformer.decoder.layers[1](hidden, None, attend, memory)
    assert child.transformer.logits(last).std().item() == pytest.approx(1, abs=0.2)


def test_a_public_model_goes_on_under_adam_at_its_own_rate(data, encoder, tmp_path):
    parent, origin = StoredModel.load(encoder), Origin(name="a/b", revision="1", licence="mit")
    parent.config.origins = [origin]
    parent.save(tmp_path / "public", Provenance())
    one_step = {"train.max_steps": 1, "schedule.warmup_steps": 0}
    record = finetune(data, tmp_path / "run", tmp_path / "public", one_step)
    assert record["parents"]["origins"] == [origin.as_dict()]
    assert StoredModel.load(tmp_path / "run").config.origins == [origin]
    # Adam's first step moves each element by the rate.
    name = "encoder.layers.0.feed_forward.output.weight"
    moved = (best_weights(tmp_path / "run")[name] - best_weights(encoder)[name]).abs()
    assert moved.median().item() == pytest.approx(2e-4, rel=0.02)
