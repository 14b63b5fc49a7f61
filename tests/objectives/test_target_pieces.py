"""Updates that give logits only to the pieces that occur in targets."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import EOS, randomised, tiny_task

from dstrain.data.sentences import Sentences
from dstrain.data.shards import occurring_pieces, write_split
from dstrain.training.feed import Feed

RECIPES = ["translate-tiny", "mask-predict-tiny"]


def first_batches(task, objective, count):
    shape = task.row_shape(objective)
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed:
        return [next(feed).batches[0] for _ in range(count)]


@given(st.lists(st.lists(st.integers(0, 70), max_size=5), max_size=4), st.integers(1, 600))
def test_a_split_records_its_pieces(tmp_path_factory, sentences, repeats):
    # Repeats spread the sentences over several blocks.
    lists = [sentence for sentence in sentences for _ in range(repeats)]
    tokens = np.array([token for sentence in lists for token in sentence], np.int32)
    text = Sentences(tokens, np.array(list(map(len, lists)), np.int64))
    entry = write_split(tmp_path_factory.mktemp("split"), "mono.ja", ["ja"], [(text,)])
    assert set(np.flatnonzero(occurring_pieces(entry, 0, 71))) == set(tokens)


def test_target_pieces_cover_the_targets_and_spare_the_rest(data):
    task = tiny_task(data)
    targets = [task.corpus.read_block("train", number)[1].tokens for number in range(3)]
    labels, pieces = {EOS, *np.concatenate(targets)}, task.target_pieces()
    assert labels <= set(pieces) and len(pieces) < len(labels) + 64 < 600
    task.corpus.split("train").pieces = []
    assert task.target_pieces() is None


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_loss_is_that_of_a_model_which_rules_out_other_pieces(data, recipe):
    settings = {"model.output_bias": True, "objective.label_smoothing": 0}
    task = tiny_task(data, settings | {"objective.full_output_every": 3}, recipe)
    objective = randomised(task.new_objective()).double()
    batches = first_batches(task, objective, 5)
    assert ["output_pieces" in batch.extras for batch in batches] == [0, 1, 1, 0, 1]

    def loss_and_gradients(batch):
        loss = objective(batch)["loss"]
        return loss, torch.autograd.grad(loss, list(objective.parameters()))

    narrow = loss_and_gradients(batches[1])
    extras = dict(batches[1].extras)
    spared = np.setdiff1d(np.arange(600), extras.pop("output_pieces"))
    objective.model.output_bias.data[spared] = -1e4
    torch.testing.assert_close(narrow, loss_and_gradients(replace(batches[1], extras=extras)))


@pytest.mark.parametrize("recipe", RECIPES)
def test_spared_logits_are_not_counted_as_work(data, recipe):
    tasks = [tiny_task(data, {"objective.full_output_every": every}, recipe) for every in (1, 8)]
    full, narrow = (first_batches(task, task.new_objective(), 2)[1] for task in tasks)
    predictions = full.counts.labels + int(
        (full.extras.get("reference", torch.empty(0)) >= 0).sum()
    )
    spared = 600 - len(tasks[1].target_pieces())
    assert full.counts.flops - narrow.counts.flops == 6 * 32 * spared * predictions
