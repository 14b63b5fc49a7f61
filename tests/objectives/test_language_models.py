"""MLM, CLM and TLM. Their equality across ranks, stages and resumes is in test_parity.py."""

import dataclasses
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import EOS, MASK, ZH_JA, metrics, randomised, tiny_task, train_tiny

import dstrain
from dstrain.data.sentences import Sentences
from dstrain.objectives.base import Row
from dstrain.objectives.loss import IGNORED
from dstrain.training.feed import Feed


def objective_of(data, overrides=None, recipe="mlm-tiny"):
    return tiny_task(data, overrides, recipe).new_objective()


def batch_of(objective, *sides, size=40):
    block = objective.frame(tuple(map(Sentences.from_lists, sides)))
    batch = objective.collate([Row(block, ZH_JA[: len(sides)], [7])], [size] * len(sides))
    count = batch.counts.labels
    assert set(batch.labels[count:].tolist()) <= {IGNORED}
    return dataclasses.replace(
        batch, labels=batch.labels[:count], label_places=batch.label_places[:count]
    )


def test_the_papers_masking_rates(data):
    objective = objective_of(data, recipe="nakazawa-mlm")
    batch = batch_of(objective, [[9] * 31] * 8000, size=256_001)
    (text,) = batch.inputs
    assert set(text.own.diff(dim=0)[0, :-1].tolist()) == {256}
    assert len(batch.labels) / (1000 * 255) == pytest.approx(0.15, abs=0.003)
    assert text.positions[batch.label_places].min() == 1 and EOS in batch.labels
    shown = text.tokens[batch.label_places]
    is_masked, is_kept = shown == MASK, shown == batch.labels
    shares = [part.float().mean().item() for part in (is_masked, ~is_masked & ~is_kept, is_kept)]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.007)
    assert len(set(shown.tolist())) > 0.99 * objective.model.tokens.num_embeddings
    restored = text.tokens.index_put((batch.label_places,), batch.labels)
    assert restored[:-1].tolist() == ([9] * 31 + [EOS]) * 8000


def test_dev_masks_hide_every_chosen_token(data):
    batch = batch_of(objective_of(data).eval(), [[9] * 20] * 100, size=2101)
    assert set(batch.inputs[0].tokens[batch.label_places].tolist()) == {MASK}


@given(
    lengths=st.lists(st.integers(0, 40), max_size=12),
    window=st.integers(2, 20),
    streams=st.booleans(),
)
def test_cutting_into_windows_loses_no_token(data, lengths, window, streams):
    objective = objective_of(data, {"objective.window": window, "objective.streams": streams})
    (cut,) = objective.frame((Sentences.from_lists([[9] * length for length in lengths]),))
    assert cut.tokens.tolist() == [token for length in lengths for token in [9] * length + [EOS]]
    assert cut.lengths.sum() == len(cut.tokens)
    assert all(0 < length <= window for length in cut.lengths)
    if streams:
        assert set(cut.lengths[:-1]) <= {window}


def test_clm_predicts_the_next_token_and_cannot_look_ahead(data):
    objective = randomised(objective_of(data, {"objective.name": "clm"}))
    batch, changed = (batch_of(objective, [[10, 11, third, 13], [20, 21]]) for third in (12, 50))
    assert batch.labels.tolist() == [10, 11, 12, 13, EOS, 20, 21, EOS]
    assert batch.inputs[0].tokens[batch.label_places].tolist() == [EOS, 10, 11, 12, 13, EOS, 20, 21]
    states, other = (objective.hidden_states(each)[batch.label_places] for each in (batch, changed))
    assert (states != other).any(-1).tolist() == [False] * 3 + [True] * 2 + [False] * 3


def test_tlm_restarts_positions_switches_language_and_sees_both_halves(data):
    objective = randomised(
        objective_of(data, {"objective.name": "tlm", "objective.streams": False}, "nakazawa-xmlm")
    )
    batch = batch_of(objective, [[10, 11], [12]], [[20], [21, 22]], size=8)
    (text,) = batch.inputs
    restored = text.tokens.index_put((batch.label_places,), batch.labels)
    assert restored[:14].tolist() == [
        EOS,
        10,
        11,
        EOS,
        EOS,
        20,
        EOS,
        EOS,
        12,
        EOS,
        EOS,
        21,
        22,
        EOS,
    ]
    assert text.positions[:14].tolist() == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 0, 1, 2, 3]
    assert text.languages[:14].tolist() == [0] * 4 + [1] * 3 + [0] * 3 + [1] * 4
    changed = dataclasses.replace(
        batch, inputs=(text._replace(tokens=text.tokens.index_fill(0, torch.tensor([5]), 50)),)
    )
    differs = (objective.hidden_states(batch) != objective.hidden_states(changed)).any(-1)
    assert differs[:14].tolist() == [True] * 7 + [False] * 7


@pytest.fixture(scope="module")
def uneven(text, tmp_path_factory):
    """Nine times as much Japanese as Chinese, with a vocabulary each."""
    folder = tmp_path_factory.mktemp("uneven")
    for language, count in (("zh", 160), ("ja", 1440)):
        lines = (text / f"mono.{language}").read_text("utf-8").splitlines()[:count]
        (folder / language).write_text("\n".join(lines), "utf-8")
    for name in ("shared", "separate"):
        mono = {language: folder / language for language in ("zh", "ja")}
        dstrain.prepare(
            out=folder / name, mono=mono, vocab_size=600, separate_vocab=name == "separate"
        )
    return folder


@pytest.mark.parametrize(("temperature", "chinese_share"), [(1, 0.1), (2, 0.25), (None, 0.5)])
def test_each_update_is_one_language_drawn_by_temperature(uneven, temperature, chinese_share):
    task = tiny_task(uneven / "shared", {"data.temperature": temperature}, "mlm-tiny")
    objective = task.new_objective()
    shape = task.row_shape(objective)
    with closing(Feed(task, objective, shape, range(shape.rows), 1)) as feed:
        updates = [
            {int(batch.inputs[0].languages[0]) for batch in next(feed).batches} for _ in range(600)
        ]
    counts = Counter(language for (language,) in updates)
    assert counts[0] / 600 == pytest.approx(chinese_share, abs=0.05)


def test_languages_that_the_corpus_cannot_give_are_refused(uneven, tmp_path):
    with pytest.raises(dstrain.UserError, match="no monolingual en text"):
        train_tiny(uneven / "shared", tmp_path / "run", {"data.languages": "ja,en"}, "mlm-tiny")
    with pytest.raises(dstrain.UserError, match=r"data\.languages=zh"):
        train_tiny(uneven / "separate", tmp_path / "run", {}, "mlm-tiny")
    assert not (tmp_path / "run").exists()
    assert "dev_perplexity_zh" not in train_tiny(
        uneven / "separate", tmp_path / "run", {"data.languages": "ja"}, "mlm-tiny"
    )
    with pytest.raises(dstrain.UserError, match="cannot translate"):
        dstrain.Translator.load(tmp_path / "run")


def test_dev_masks_are_fixed_and_patience_ends_a_run_that_learns_nothing(data, tmp_path):
    frozen = {"optimizer.lr": 1e-30, "valid.every_steps": 1, "valid.patience": 2}
    result = train_tiny(data, tmp_path, frozen, "mlm-tiny")
    assert (result["stopped_by"], result["steps"]) == ("patience", 3)
    assert len(set(metrics(tmp_path, "dev_perplexity_ja"))) == 1
    assert result["dev_perplexity_zh"] == pytest.approx(np.exp(result["dev_loss_zh"]))
    assert result["dev_perplexity"] == pytest.approx(
        (result["dev_perplexity_zh"] + result["dev_perplexity_ja"]) / 2
    )
