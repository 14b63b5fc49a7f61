"""The decoder, one token at a time, with cached keys and values."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.data.sentences import Sentences
from dstrain.decoding.common import packed_source
from dstrain.model.inputs import Packed, sentence_bounds, to_device
from dstrain.model.layers import Memory
from dstrain.model.transformer import Transformer


def _attend_by_sentence(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """A sentence's hypotheses are its queries, so keys and values are never copied for each."""
    queries = query.unflatten(0, (len(keys), -1)).transpose(1, 2)
    output = F.scaled_dot_product_attention(queries, keys, values, mask)
    return output.transpose(1, 2).flatten(0, 1)


class _GrowingCache:
    """One layer's keys and values of every token that any of a sentence's hypotheses has had."""

    def __init__(self) -> None:
        # [sentence, key or value, head, slot, head width]
        self.stored: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        sentences, _, width, end = visible.shape
        start, previous = end - width, self.stored
        if previous is None or end > previous.shape[3]:
            heads, head_width = value.shape[1:]
            self.stored = value.new_empty(sentences, 2, heads, end + 8 * width, head_width)
            if previous is not None:
                self.stored[:, :, :, :start] = previous[:, :, :, :start]
        assert self.stored is not None
        keys, values = self.stored[:, :, :, :end].unbind(1)
        for slots, new in ((keys, key), (values, value)):
            slots[:, :, start:] = new.unflatten(0, (sentences, width)).transpose(1, 2)
        return _attend_by_sentence(query, keys, values, visible)


class IncrementalDecoder:
    """Hypotheses are ordered by sentence, the same number for each."""

    def __init__(self, model: Transformer, sources: Sentences) -> None:
        self._model = model
        source = packed_source(model, sources)
        device, (starts, stops) = model.tokens.weight.device, sentence_bounds(source)
        encoded, columns = model.encode(to_device(source, device)), np.arange(max(stops - starts))
        is_real = columns < (stops - starts)[:, None]
        places = torch.from_numpy((starts[:, None] + columns) * is_real).to(device)
        self._mask = torch.from_numpy(is_real[:, None, None]).to(device)
        self._sources = [
            tuple(tensor[places].transpose(1, 2).contiguous() for tensor in pair)
            for pair in model.keys_and_values(encoded)
        ]
        self._caches = [_GrowingCache() for _ in self._sources]
        # Which slots are each hypothesis's past. Reordering this spares reordering the caches.
        self._visible = self._mask[..., :0]
        self._position = 0

    def step(self, tokens: Tensor) -> Tensor:
        """Log-probabilities of the token after each hypothesis's newest one."""
        positions = tokens.new_full((1,), self._position)
        self._position += 1
        sentences, _, width, _ = self._visible.shape
        own = torch.eye(width, dtype=torch.bool, device=tokens.device).expand(sentences, 1, -1, -1)
        self._visible = torch.cat([self._visible, own], -1)
        attends = [partial(cache.attend, visible=self._visible) for cache in self._caches]
        to_source = partial(_attend_by_sentence, mask=self._mask)
        memories = [Memory(key, value, to_source) for key, value in self._sources]
        hidden = self._model.embed_target(Packed(tokens, positions, *[tokens.new_ones(1)] * 3))
        hidden = self._model.decoder(hidden, positions, attends, memories)
        return self._model.logits(hidden).log_softmax(-1, dtype=torch.float32)

    def reorder(self, parents: Tensor, sentences: Tensor | None) -> None:
        """Continue from the hypotheses `parents`, a row for each of the `sentences` that stay."""
        self._visible = self._visible.flatten(0, 2)[parents][:, None]
        if sentences is not None:
            self._mask = self._mask[sentences]
            self._sources = [
                tuple(tensor.index_select(0, sentences) for tensor in pair)
                for pair in self._sources
            ]
            for cache in self._caches:
                assert cache.stored is not None
                cache.stored = cache.stored.index_select(0, sentences)
