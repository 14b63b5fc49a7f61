"""The decoder, one token at a time, with cached keys and values."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dstrain.base.languages import Direction
from dstrain.data.sentences import Sentences
from dstrain.decoding.common import has_source_start, packed_source
from dstrain.decoding.workspace import Workspace
from dstrain.model.inputs import Packed, sentence_bounds
from dstrain.model.layers import Memory
from dstrain.model.transformer import Transformer

_LEAST_COLUMNS = 16


def _by_sentence(heads: Tensor, sentences: int) -> Tensor:
    return heads.unflatten(0, (sentences, -1)).transpose(1, 2)


def _attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """A sentence's hypotheses are its queries, so keys and values are never copied for each."""
    output = F.scaled_dot_product_attention(_by_sentence(query, len(keys)), keys, values, mask)
    return output.transpose(1, 2).flatten(0, 1)


def _store_and_attend(
    cache: Tensor, slots: Tensor, mask: Tensor, query: Tensor, key: Tensor, value: Tensor
) -> Tensor:
    keys, values = cache
    keys.index_copy_(2, slots, _by_sentence(key, len(keys)))
    values.index_copy_(2, slots, _by_sentence(value, len(keys)))
    return _attend(query, keys, values, mask)


class IncrementalDecoder:
    """A row for each sentence, with a slot for every token that any of its hypotheses has had."""

    def __init__(
        self,
        model: Transformer,
        sources: Sentences,
        direction: Direction,
        slots: int,
        workspace: Workspace,
    ) -> None:
        self._model, settings, dtype = model, model.settings, model.tokens.weight.dtype
        lengths = sources.lengths[:, None] + 1 + has_source_start(model)
        rows, columns = len(sources), workspace.size(lengths.max(), _LEAST_COLUMNS)
        source = packed_source(model, sources, direction.source, workspace, least=rows * columns)
        starts, is_real = (
            sentence_bounds(source)[1, :, None] - lengths,
            np.arange(columns) < lengths,
        )
        self._source = Packed(*map(workspace.put, source))
        self._places = workspace.put(torch.from_numpy((starts + np.arange(columns)) * is_real))
        self._mask = workspace.put(torch.from_numpy(is_real[:, None, None]).to(dtype).log())
        self._language = workspace.empty(1, dtype=torch.long).fill_(
            model.language_id(direction.target)
        )
        # [layer, key or value, sentence, head, column or slot, head width]
        shape = settings.decoder_layers, 2, rows, settings.heads
        head_width = settings.width // settings.heads
        self._memories = workspace.empty(*shape, columns, head_width, dtype=dtype)
        self._caches = workspace.empty(*shape, slots, head_width, dtype=dtype)
        if workspace.is_fixed:
            # Steps then read slots that are still unfilled, and a mask does not hide NaN.
            self._caches.zero_()

    def encode(self) -> None:
        pairs = self._model.keys_and_values(self._model.encode(self._source))
        for memory, pair in zip(self._memories, pairs, strict=True):
            for table, heads in zip(memory, pair, strict=True):
                table.copy_(heads[self._places].transpose(1, 2))

    def step(self, tokens: Tensor, position: Tensor, slots: Tensor, visible: Tensor) -> Tensor:
        """The decoder's state after each hypothesis's newest, which fills its slot."""
        model, (rows, _, filled) = self._model, visible.shape
        caches, mask = self._caches[:, :, :rows, :, :filled], visible[:, None]
        attends = [partial(_store_and_attend, cache, slots, mask) for cache in caches]
        to_source = partial(_attend, mask=self._mask[:rows])
        memories = [Memory(key, value, to_source) for key, value in self._memories[:, :, :rows]]
        newest = self._source._replace(tokens=tokens, positions=position, languages=self._language)
        return model.decoder(model.embed_target(newest), position, attends, memories)

    def move(self, row: int, to: int, filled: int) -> None:
        self._mask[to] = self._mask[row]
        for table in (self._memories, self._caches[..., :filled, :]):
            table[:, :, to] = table[:, :, row]
