"""`--init`, `--init-encoder` and `--init-decoder`."""

import json
import shutil

import pytest
import torch
from support import (
    best_weights,
    distance,
    metrics,
    refusal,
    summary,
    train_arguments,
    train_tiny,
    train_until_crash,
)

import dstrain
from dstrain.data.sentences import Sentences
from dstrain.model.inputs import as_packed, paired
from dstrain.model.stored import StoredModel
from dstrain.model.transfer import chosen_layers

# One step at a vanishing rate leaves the starting weights in the stored model.
FROZEN = {"optimizer.lr": 1e-30, "schedule.initial_lr": 0, "train.max_steps": 1}
PRICED = {"tracking.price_per_device_hour": 3, "model.encoder_layers": 3}
DEEP = {"model.encoder_layers": 3, "model.decoder_layers": 2}
FAMILIES = {"ours": ("mlm-tiny", "translate-tiny"), "paper": ("nakazawa-mlm", "nakazawa-transfer")}


@pytest.fixture(scope="module")
def separate(text, tmp_path_factory):
    out = tmp_path_factory.mktemp("separate")
    mono = {language: text / f"mono.{language}" for language in ("zh", "ja")}
    dstrain.prepare(
        out=out,
        src="zh",
        tgt="ja",
        train=text / "train",
        dev=text / "dev",
        mono=mono,
        separate_vocab=True,
        vocab_size=450,
    )
    return out


@pytest.fixture(scope="module")
def lm(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("lm")
    train_tiny(data, out, PRICED, "mlm-tiny")
    return out


def expected_origin(name):
    """The paper's table, for a decoder of two layers from a language model of three."""
    if "cross_attention" in name:
        return None
    return (
        name.replace("decoder.layers.1", "decoder.layers.2")
        .replace("decoder.", "encoder.")
        .replace("decoder_", "")
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("vocabulary", ["data", "separate"])
@pytest.mark.slow
def test_each_tensor_is_copied_from_its_side_and_cross_attention_is_fresh(
    request, tmp_path, capfd, family, vocabulary
):
    corpus, (lm_recipe, recipe) = request.getfixturevalue(vocabulary), FAMILIES[family]
    for seed, language in enumerate(("zh", "ja"), 5):
        train_tiny(
            corpus,
            tmp_path / language,
            PRICED | {"data.languages": language, "seed": seed},
            lm_recipe,
        )
    train_tiny(
        corpus,
        tmp_path / "run",
        FROZEN | DEEP,
        recipe,
        init_encoder=tmp_path / "zh",
        init_decoder=tmp_path / "ja",
    )
    assert "Fresh: decoder.layers.*.cross_attention." in capfd.readouterr().err
    train_tiny(
        corpus, tmp_path / "scratch", FROZEN | DEEP | {"model.share_embeddings": False}, recipe
    )
    zh, ja, run, scratch = (
        best_weights(tmp_path / name) for name in ("zh", "ja", "run", "scratch")
    )
    assert run.keys() == scratch.keys()
    for name, weight in run.items():
        parent = ja if name.startswith(("decoder", "output")) else zh
        origin = expected_origin(name)
        torch.testing.assert_close(
            weight, parent[origin] if origin else scratch[name], rtol=0, atol=1e-20
        )
    record = json.loads((tmp_path / "run" / "run.json").read_text())["parents"]
    assert record["copied"] | dict.fromkeys(record["fresh"]) == {
        name: expected_origin(name) for name in run
    }
    hours = sum(summary(tmp_path / name)["hours"] for name in ("zh", "ja", "run"))
    assert summary(tmp_path / "run")["total_hours"] == pytest.approx(hours, rel=0.05)


def test_a_transferred_decoder_cannot_look_ahead(data, lm, tmp_path):
    train_tiny(data, tmp_path, FROZEN | DEEP, init=lm)
    model = StoredModel.load(tmp_path).transformer
    assert model.decoder_tokens is None
    source = as_packed(Sentences.from_lists([[5, 6]]), 0)
    targets = (as_packed(Sentences.from_lists([[2, 10, third, 12]]), 1) for third in (11, 50))
    states, changed = (
        model.decode(target, model.encode(source), source)
        for source, target in (paired(source, each) for each in targets)
    )
    assert (states != changed).any(-1).tolist()[:4] == [False, False, True, True]


def test_language_embeddings_follow_their_language(data, tmp_path):
    train_tiny(data, tmp_path / "lm", {"data.languages": "ja,zh"}, "nakazawa-xmlm")
    train_tiny(data, tmp_path / "run", FROZEN, "nakazawa-xmlm-transfer", init=tmp_path / "lm")
    parent, child = best_weights(tmp_path / "lm"), best_weights(tmp_path / "run")
    for stack in ("encoder", "decoder"):
        assert torch.equal(
            child[f"{stack}.languages.weight"], parent["encoder.languages.weight"].flip(0)
        )


@pytest.mark.parametrize("config", ["zero1_bf16", "zero3_bf16"])
def test_half_precision_does_not_round_the_copied_weights(data, lm, tmp_path, config):
    train_tiny(data, tmp_path, PRICED | FROZEN, "mlm-tiny", init=lm, ds_config=config)
    assert distance(best_weights(tmp_path), best_weights(lm)) < 1e-20


def test_layers_are_evenly_spaced():
    assert [chosen_layers(6, wanted) for wanted in (1, 2, 3, 6, 8)] == [
        [0],
        [0, 5],
        [0, 3, 5],
        [*range(6)],
        [*range(6)],
    ]


def test_fine_tuning_copies_everything_and_counts_each_ancestor_once(data, lm, tmp_path):
    train_tiny(data, tmp_path / "first", PRICED | DEEP, init=lm)
    result = train_tiny(data, tmp_path / "second", PRICED | DEEP | FROZEN, init=tmp_path / "first")
    assert distance(best_weights(tmp_path / "second"), best_weights(tmp_path / "first")) < 1e-20
    costs = [
        json.loads((run / "usage.json").read_text())["cost"] for run in (lm, tmp_path / "first")
    ]
    assert result["total_cost"] - result["cost"] == pytest.approx(sum(costs), rel=1e-2)


def test_a_run_resumes_after_its_parent_is_gone_but_not_from_another(data, lm, tmp_path):
    settings = DEEP | {"checkpoint.every_steps": 2}
    train_tiny(data, tmp_path / "whole", settings, init=lm)
    parent = shutil.copytree(lm / "model", tmp_path / "parent")
    train_until_crash(data, tmp_path / "run", settings, 4, init=parent)
    shutil.rmtree(parent)
    with pytest.raises(dstrain.UserError, match=r"init\.decoder was"):
        train_tiny(data, tmp_path / "run", settings)
    result = train_tiny(data, tmp_path / "run", settings, init=parent)
    assert metrics(tmp_path / "run") == metrics(tmp_path / "whole")
    assert result["total_hours"] > result["hours"]


def test_a_one_language_model_lends_its_vocabulary(data, text, tmp_path):
    pairs = {"src": "zh", "tgt": "ja", "train": text / "train", "dev": text / "dev"}
    train_tiny(data, tmp_path / "shared", {"data.languages": "zh"}, "mlm-tiny")
    manifest = dstrain.prepare(out=tmp_path / "a", vocab=tmp_path / "shared", **pairs)
    assert manifest.vocabularies["ja"].languages == ["zh", "ja"]
    dstrain.prepare(out=tmp_path / "mono", mono={"ja": text / "mono.ja"}, vocab_size=450)
    train_tiny(tmp_path / "mono", tmp_path / "ja", {}, "mlm-tiny")
    dstrain.prepare(out=tmp_path / "b", vocab=tmp_path / "ja", vocab_size=400, **pairs)
    train_tiny(tmp_path / "b", tmp_path / "run", FROZEN, init_decoder=tmp_path / "ja")
    run, parent = best_weights(tmp_path / "run"), best_weights(tmp_path / "ja")
    torch.testing.assert_close(run["decoder_tokens.weight"], parent["tokens.weight"])
    assert len(run["tokens.weight"]) == 400
    with pytest.raises(dstrain.UserError, match="second vocabulary for ja"):
        dstrain.prepare(out=tmp_path / "c", vocab=[tmp_path / "shared", tmp_path / "ja"], **pairs)


def test_weights_that_do_not_fit_are_refused_and_leave_no_run(data, text, lm, tmp_path, capfd):
    out = tmp_path / "run"

    def refused(corpus, overrides, *flags):
        message = refusal(capfd, *train_arguments(corpus, out, overrides, *flags))
        assert not out.exists()
        return message

    assert "model.heads=2, not 4" in refused(data, {"model.heads": 4}, "--init", lm)
    assert "model.width=32, not 64" in refused(data, {"model.width": 64}, "--init", lm)
    other = dstrain.prepare(
        out=tmp_path / "other",
        src="zh",
        tgt="ja",
        train=text / "mono",
        dev=text / "dev",
        vocab_size=600,
    )
    assert other.vocabularies["zh"].size == len(best_weights(lm)["tokens.weight"])
    assert "another vocabulary" in refused(tmp_path / "other", {}, "--init", lm)
    train_tiny(data, tmp_path / "zh", {"data.languages": "zh"}, "mlm-tiny")
    assert "the decoder needs ja" in refused(data, {}, "--init", tmp_path / "zh")
    assert "holds no model" in refused(data, {}, "--init-encoder", data)
    assert "--init starts both" in refused(data, {}, "--init", lm, "--init-encoder", lm)


def test_a_copied_model_is_a_parent_whatever_lies_beside_it(data, lm, tmp_path):
    (tmp_path / "usage.json").write_text('{"disk": "full"}')
    parent = shutil.copytree(lm / "model", tmp_path / "model")
    result = train_tiny(data, tmp_path / "run", DEEP | {"train.max_steps": 1}, init=parent)
    assert result["total_hours"] > result["hours"]
