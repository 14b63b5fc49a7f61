"""From arrays of sentences to the model's packed input. All of this runs on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstrain.config.model import ModelSettings
from dstrain.data.sentences import Sentences, positions_within


class Packed(NamedTuple):
    """Sentences end to end, then padding, in int32.

    `own` and `other` are [2, tokens]: the start and stop of each token's sentence, and of that
    sentence's counterpart on the other side. Padding has empty ranges.
    """

    tokens: Tensor
    positions: Tensor
    languages: Tensor
    own: Tensor
    other: Tensor


def padded(values: np.ndarray, size: int, fill: int = 0) -> Tensor:
    array = np.full((*values.shape[:-1], size), fill, np.int32)
    array[..., : values.shape[-1]] = values
    return torch.from_numpy(array)


def starting_with(sentences: Sentences, first: int | np.ndarray) -> Sentences:
    """With each one's first token replaced, as a language's token replaces the start."""
    tokens = sentences.tokens.copy()
    tokens[sentences.offsets[:-1]] = first
    return Sentences(tokens, sentences.lengths)


def as_packed(sentences: Sentences, language: int | np.ndarray, size: int | None = None) -> Packed:
    """`language` is that of all the sentences, or that of each."""
    size = size or max(len(sentences.tokens), 1)
    offsets = sentences.offsets.astype(np.int32)
    own = np.stack([offsets[:-1], offsets[1:]]).repeat(sentences.lengths, 1)
    return Packed(
        padded(sentences.tokens, size),
        padded(np.arange(own.shape[1], dtype=np.int32) - own[0], size),
        padded(language.repeat(sentences.lengths), size)
        if isinstance(language, np.ndarray)
        else padded(np.empty(0), size, language),
        padded(own, size),
        padded(np.empty((2, 0)), size),
    )


def as_source(
    settings: ModelSettings,
    sentences: Sentences,
    language: int | np.ndarray,
    size: int | None = None,
) -> Packed:
    """For a length head, a length token precedes each sentence, and takes up no position."""
    if not settings.length_head:
        return as_packed(sentences, language, size)
    tokens = np.insert(sentences.tokens, sentences.offsets[:-1], 0)
    source = as_packed(Sentences(tokens, sentences.lengths + 1), language, size)
    positions = np.maximum(positions_within(sentences.lengths + 1) - 1, 0)
    return source._replace(positions=padded(positions, len(source.tokens)))


def sentence_bounds(text: Packed) -> np.ndarray:
    """[2, sentences]: where each starts and stops."""
    own = text.own.numpy()
    return own[:, np.flatnonzero(own[1] == np.arange(1, own.shape[1] + 1, dtype=np.int32))]


def paired(
    source: Packed, target: Packed, counts: Sequence[int] | np.ndarray | None = None
) -> tuple[Packed, Packed]:
    """Each side with its ranges in the other. A source has `counts` targets in a row, or one."""
    sources, targets = sentence_bounds(source), sentence_bounds(target)
    if counts is not None:
        ends = np.cumsum(counts)
        targets = np.stack([targets[0, ends - counts], targets[1, ends - 1]])
    to_targets = padded(targets.repeat(sources[1] - sources[0], 1), len(source.tokens))
    # The decoder does not see length tokens.
    has_length = source.positions.numpy()[sources[1] - 1] < sources[1] - 1 - sources[0]
    to_targets.numpy()[:, sources[0, has_length]] = 0
    sources[0] += has_length
    to_sources = padded(sources.repeat(targets[1] - targets[0], 1), len(target.tokens))
    return source._replace(other=to_targets), target._replace(other=to_sources)


def shifted(packed: Packed, start: int) -> Packed:
    """Each position gets the token before it, and a sentence's first position `start`."""
    return packed._replace(tokens=packed.tokens.roll(1).where(packed.positions > 0, start))
