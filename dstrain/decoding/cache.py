"""The decoder, one token at a time, with cached keys and values."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.data.sentences import Sentences
from dstrain.decoding.common import packed_source
from dstrain.model.attention import Packed
from dstrain.model.layers import Memory
from dstrain.model.transformer import Transformer


class _GrowingCache:
    """One layer's self-attention over each hypothesis's earlier tokens."""

    def __init__(self) -> None:
        self.parents: Tensor | None = None
        # [time, key or value, hypothesis, head, head width]
        self._stored: Tensor | None = None
        self._length = 0

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        length, previous = self._length, self._stored
        if previous is None or self.parents is not None or length == len(previous):
            spare = 1 if self.parents is not None else 16
            self._stored = value.new_empty(length + spare, 2, *value.shape)
            if previous is not None and self.parents is not None:
                torch.index_select(previous[:length], 2, self.parents, out=self._stored[:length])
            elif previous is not None:
                self._stored[:length] = previous
        assert self._stored is not None
        self._stored[length, 0], self._stored[length, 1] = key, value
        self._length, self.parents = length + 1, None
        keys, values = self._stored[: length + 1].permute(1, 2, 3, 0, 4)
        return F.scaled_dot_product_attention(query[:, :, None], keys, values)[:, :, 0]


class IncrementalDecoder:
    """Hypotheses are ordered by sentence, the same number for each."""

    def __init__(self, model: Transformer, sources: Sentences) -> None:
        self._model = model
        source = packed_source(model, sources)
        encoded, device = model.encode(source), source.tokens.device
        columns, starts = np.arange(source.lengths.max()), source.lengths.cumsum() - source.lengths
        is_real = columns < source.lengths[:, None]
        places = torch.from_numpy((starts[:, None] + columns) * is_real).to(device)
        self._mask = torch.from_numpy(is_real[:, None, None]).to(device)
        self._sources = [
            tuple(tensor[places].transpose(1, 2).contiguous() for tensor in pair)
            for pair in model.keys_and_values(encoded)
        ]
        self._caches = [_GrowingCache() for _ in self._sources]
        self._position = 0

    def step(self, tokens: Tensor) -> Tensor:
        """Log-probabilities of the token after each hypothesis's newest one."""
        positions = tokens.new_full((1,), self._position)
        self._position += 1
        hidden = self._model.embed_target(Packed(tokens, positions, np.ones(1), tokens.new_ones(1)))
        memories = [Memory(key, value, self._attend_to_source) for key, value in self._sources]
        hidden = self._model.decoder(hidden, positions, self._caches, memories)
        return self._model.logits(hidden).log_softmax(-1, dtype=torch.float32)

    def reorder(self, parents: Tensor, sentences: Tensor | None) -> None:
        """Continue from the hypotheses `parents`, keeping only `sentences` if given."""
        for cache in self._caches:
            cache.parents = parents
        if sentences is not None:
            self._mask = self._mask[sentences]
            self._sources = [tuple(tensor[sentences] for tensor in pair) for pair in self._sources]

    def _attend_to_source(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # A sentence's hypotheses are its queries, so the source is never copied per beam.
        queries = query.unflatten(0, (len(key), -1)).transpose(1, 2)
        output = F.scaled_dot_product_attention(queries, key, value, self._mask)
        return output.transpose(1, 2).flatten(0, 1)
