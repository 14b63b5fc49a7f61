"""Agreement between two dropout passes, and when a recipe chooses it."""

import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from support import TINY, assert_same_run, metrics, train_tiny

import dstrain
from dstrain.config.recipe import load_recipe
from dstrain.objectives import loss
from dstrain.training.request import Request


@pytest.mark.parametrize("is_fused", [False, True])
def test_the_agreed_loss_and_its_gradients_follow_the_formula(monkeypatch, is_fused):
    monkeypatch.setattr(loss, "chunk_rows", lambda *_: 64)
    torch.manual_seed(0)
    shapes = (200, 8), (30, 8), (30,)
    inputs = [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in shapes]
    labels = torch.randint(30, (100,)).repeat_interleave(2)
    labels[180:] = loss.IGNORED
    output_loss = loss.OutputLoss(0.1)
    if is_fused:
        output_loss.cross_entropy = lambda *given: loss.cross_entropy(*given)
    ours = output_loss(*inputs, labels, 1.5)["loss"]
    table = F.linear(*inputs)[:180].log_softmax(-1)
    first, second = table[::2], table[1::2]
    expected = F.cross_entropy(table, labels[:180], label_smoothing=0.1, reduction="sum")
    expected = expected + 1.5 * ((first.exp() - second.exp()) * (first - second)).sum()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs) for each in (ours, expected)))


def test_two_equal_passes_train_as_one(data, tmp_path):
    train_tiny(data, tmp_path / "one")
    train_tiny(data, tmp_path / "two", {"objective.agreement": 1, "model.dropout": 1e-9})
    assert metrics(tmp_path / "two") == pytest.approx(metrics(tmp_path / "one"), abs=1e-4)


@pytest.fixture(scope="module")
def few_pairs(text, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("few")
    splits = {"train": text / "test", "dev": text / "dev"}
    dstrain.prepare(out=out, src="zh", tgt="ja", vocab=data, **splits)
    return out


def planned(data, out, keys, rate=0, name="translate-tiny"):
    return Request("", load_recipe(name, keys), [data], out, None, {}, 0).plan(rate)[0]


@pytest.mark.parametrize(
    ("keys", "dropout", "agreement"),
    [
        ({}, 0.2, 1),
        ({"train.default_epochs": 3}, 0, 0),
        ({"train.max_epochs": 15}, 0.2, 0),
        ({"train.max_epochs": 40}, 0.2, 1),
        ({"train.max_steps": 1000}, 0.2, 1),
        ({"train.max_steps": 1000, "train.max_epochs": 5}, 0, 0),
        ({"train.max_epochs": 40, "model.dropout": 0}, 0, 0),
        ({"train.max_epochs": 40, "objective.agreement": 0}, 0, 0),
    ],
)
def test_only_many_epochs_of_a_small_corpus_are_regularised(
    few_pairs, tmp_path, keys, dropout, agreement
):
    recipe = planned(few_pairs, tmp_path, keys).recipe
    assert (recipe.model.dropout, recipe.objective.agreement) == (dropout, agreement)


@pytest.mark.parametrize(
    ("single_epochs", "dropout", "agreement"), [(4, 0, 0), (8, 0.2, 0), (50, 0.2, 0), (70, 0.2, 1)]
)
def test_minutes_must_pay_for_the_second_pass(
    few_pairs, tmp_path, single_epochs, dropout, agreement
):
    task = planned(few_pairs, tmp_path, {})
    rate = single_epochs * 6 * task.parameters * task.epoch_tokens / 60
    recipe = planned(few_pairs, tmp_path, {"train.max_minutes": 1}, rate).recipe
    assert (recipe.model.dropout, recipe.objective.agreement) == (dropout, agreement)


@pytest.mark.parametrize(
    ("name", "width", "dropout", "agreement"),
    [
        ("translate-tiny", 16, 0, 0),
        ("translate-tiny", 64, 0.1, 1),
        ("translate-tiny", 192, 0.2, 1),
        ("translate-base", 192, 0.2, 1),
        ("translate-big", 64, 0.2, 1),
    ],
)
def test_dropout_rises_with_the_weights_for_each_token(
    data, tmp_path, name, width, dropout, agreement
):
    shape = {"width": width, "heads": 2, "feed_forward_width": 64, "encoder_layers": 2}
    chosen = planned(data, tmp_path, {"model": shape, "train.max_epochs": 30}, name=name).recipe
    assert (chosen.model.dropout, chosen.objective.agreement) == (dropout, agreement)


@pytest.mark.parametrize(("steps", "choice"), [(50, (0.2, 1)), (12, (0.2, 0)), (2, (0, 0))])
def test_a_run_resumes_exactly_and_keeps_its_choice(few_pairs, tmp_path, steps, choice):
    keys = {key: value for key, value in TINY.items() if key != "model.dropout"}
    keys |= {"checkpoint.every_steps": steps - 1}

    def train(out, steps):
        overrides = keys | {"train.max_steps": steps}
        dstrain.train("translate-tiny", data=few_pairs, out=out, overrides=overrides)
        recipe = json.loads((out / "run.json").read_text())["recipe"]
        return recipe["model"]["dropout"], recipe["objective"]["agreement"]

    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert train(whole, steps) == choice
    later = shutil.ignore_patterns("summary.json", "model", f"step-*0{steps}")
    assert train(shutil.copytree(whole, cut, ignore=later), steps) == choice
    assert_same_run(cut, whole)
    assert train(whole, 51) == choice
