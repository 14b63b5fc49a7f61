"""Nothing outside a tokenizer assumes which ids are special."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ZH_JA, read_pairs, tiny_task

import dstrain
from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import SpecialIds
from dstrain.model.stored import StoredModel
from dstrain.objectives import build_objective
from dstrain.objectives.base import Row


class Reversed:
    """Another tokenizer's pieces, numbered from the other end."""

    def __init__(self, inner):
        self._inner, self._last = inner, len(inner) - 1
        self.model, self.fingerprint = inner.model, inner.fingerprint
        self.special = SpecialIds(*(self._last - each for each in inner.special))

    def __len__(self):
        return len(self._inner)

    def encode(self, lines):
        encoded = self._inner.encode(lines)
        return Sentences(self._last - encoded.tokens, encoded.lengths)

    def decode(self, sentences):
        return self._inner.decode([[self._last - each for each in ids] for ids in sentences])

    def pieces(self, ids):
        return self._inner.pieces([self._last - each for each in ids])


@pytest.mark.parametrize(
    ("run", "recipe"), [("trained", "translate-tiny"), ("parallel_model", "mask-predict-tiny")]
)
def test_a_renumbered_model_has_the_same_loss_and_translations(request, data, text, run, recipe):
    ours = StoredModel.load(request.getfixturevalue(run))
    tokenizers = {language: Reversed(each) for language, each in ours.vocabularies.items()}
    model, weights = ours.config.build(tokenizers).eval(), ours.transformer.state_dict()
    model.load_state_dict(weights | {"tokens.weight": weights["tokens.weight"].flip(0)})
    theirs = replace(ours, transformer=model, vocabularies=tokenizers)
    sides, results = list(zip(*read_pairs(text / "dev"), strict=True)), []
    for stored in (ours, theirs):
        objective = build_objective(
            stored.transformer, tiny_task(data, {}, recipe).recipe.objective
        )
        block = objective.frame(tuple(map(stored.vocabularies["ja"].encode, sides)))
        batch = objective.collate([Row(block, ZH_JA, [0])], [400, 400])
        translations = dstrain.Translator([stored]).translate(sides[0])
        results.append((objective(batch)["loss"], translations))
    torch.testing.assert_close(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


def test_framing_keeps_start_and_end_apart():
    special = SpecialIds(pad=1, unknown=3, start=0, end=2, mask=9)
    framed = special.framed(Sentences(np.array([5, 6, 7]), np.array([2, 0, 1])), True, True)
    assert framed.to_lists() == [[0, 5, 6, 2], [0, 2], [0, 7, 2]]
    assert special.never_output == [0, 1, 3, 9]
