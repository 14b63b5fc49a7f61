"""From arrays of sentences to the model's packed input."""

import numpy as np
import torch

from dstrain.data.sentences import EOS, PAD, Sentences, positions_within
from dstrain.hardware import send
from dstrain.model.attention import Packed


def padded(values: np.ndarray, size: int, fill: int = 0) -> torch.Tensor:
    array = np.full(size, fill, np.int64)
    array[: len(values)] = values
    return torch.from_numpy(array)


def as_packed(sentences: Sentences, language: int, size: int | None = None) -> Packed:
    size = size or len(sentences.tokens) + 1
    # With no sentence, a padding token stands in: ZeRO needs every rank to use every weight.
    lengths = sentences.lengths if len(sentences) else np.ones(1, np.int64)
    return Packed(
        padded(sentences.tokens, size, PAD),
        padded(positions_within(lengths), size),
        lengths,
        torch.full((size,), language),
    )


def shifted(packed: Packed) -> Packed:
    """Each position gets the token before it, and a sentence's first position EOS."""
    return packed._replace(tokens=packed.tokens.roll(1).where(packed.positions > 0, EOS))


def to_device(packed: Packed, device: torch.device) -> Packed:
    return packed.map_tensors(lambda tensor: send(tensor, device))
