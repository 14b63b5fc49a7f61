"""The order in which a spaced Mask-Predict search keeps tokens."""

from itertools import chain

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dstrain.data.sentences import Sentences
from dstrain.decoding.remasking import lowest, spaced_priorities
from dstrain.model.inputs import as_packed


def priorities_of(sentences, padding=0):
    """A sentence is a list of a token, its score and whether it is new."""
    tokens = Sentences.from_lists([[each[0] for each in sentence] for sentence in sentences])
    _, scores, is_new = zip(*chain(*sentences), *[(0, 0.0, False)] * padding, strict=True)
    text = as_packed(tokens, 0, len(scores))
    return spaced_priorities(torch.tensor(scores), torch.tensor(is_new), text), text


def remasked_half(*sentence):
    marks = lowest(*priorities_of([list(sentence)]), torch.tensor(1), 2)
    return marks.nonzero()[:, 0].tolist()


def test_a_repeat_waits_however_probable_it_is():
    assert remasked_half((5, -0.1, True), (6, -3.0, False), (5, -0.2, True)) == [2]
    assert remasked_half((5, -0.1, True), (6, -3.0, False), (7, -0.2, True)) == [1]


def test_the_weaker_of_two_new_neighbours_waits():
    assert remasked_half((5, -0.1, True), (6, -0.5, True), (7, -1.0, False)) == [1]
    assert remasked_half((5, -0.1, False), (6, -0.5, True), (7, -1.0, False)) == [2]


def test_of_equals_the_earlier_are_kept():
    assert remasked_half(*((token, -1.0, False) for token in range(4))) == [2, 3]


TOKEN = st.tuples(st.integers(0, 2), st.sampled_from([-0.1, -0.7, -2.0]), st.booleans())


@given(st.lists(st.lists(TOKEN, min_size=1, max_size=6), min_size=1, max_size=4), st.integers(0, 3))
def test_other_sentences_and_padding_change_nothing(sentences, padding):
    apart = torch.cat([priorities_of([each])[0] for each in sentences]).tolist()
    assert priorities_of(sentences, padding)[0][: len(apart)].tolist() == pytest.approx(apart)
