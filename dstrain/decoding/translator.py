"""Text in, translations out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from dstrain.config.schema import MAX_BEAM
from dstrain.corpus.lines import as_one_line
from dstrain.data.sentences import Sentences
from dstrain.decoding.beam import beam_search
from dstrain.decoding.splitting import split_line
from dstrain.errors import UserError
from dstrain.hardware import choose_device
from dstrain.languages import has_spaced_words, is_unspaced
from dstrain.model.stored import StoredModel

DEFAULT_BEAM = 5
# Hypotheses decoded together, and the source tokens that they may cover.
_BATCH_HYPOTHESES = {"cpu": 320, "cuda": 2560}
_BATCH_TOKENS_PER_HYPOTHESIS = 48


class Translator:
    def __init__(self, model: StoredModel) -> None:
        self._config, self._transformer = model.config, model.transformer
        if self._config.objective != "translation":
            raise UserError(
                f"This is a language model ({self._config.objective}), which cannot translate. "
                "Train a translation model from it with `dstrain train ... --init`."
            )
        self.source_language, self.target_language = self._config.languages
        self._source_vocabulary = model.vocabularies[self.source_language]
        self._target_vocabulary = model.vocabularies[self.target_language]

    @classmethod
    def load(cls, run: str | Path, device: str | None = None) -> "Translator":
        """From a run folder or a copy of its `model/`; on a GPU if there is one."""
        chosen = choose_device(device)
        model = StoredModel.load(run)
        model.transformer.to(chosen)
        return cls(model)

    def translate(
        self, sentences: Iterable[str], beam: int = DEFAULT_BEAM, batch_size: int | None = None
    ) -> list[str]:
        """One line of output for each sentence, in order. A blank one stays blank."""
        if isinstance(sentences, str):
            raise TypeError("translate() takes a list of sentences, not one string")
        if not 1 <= beam <= MAX_BEAM:
            raise UserError(f"--beam must be from 1 to {MAX_BEAM}, not {beam}.")
        if batch_size is not None and batch_size < 1:
            raise UserError(f"--batch-size must be 1 or more, not {batch_size}.")
        lines = [self._parts(sentence) for sentence in sentences]
        sources = self._source_vocabulary.encode([part for parts in lines for part in parts])
        outputs = iter(self._translate_tokens(sources, beam, batch_size))
        return [self._joined(list(islice(outputs, len(parts)))) for parts in lines]

    def _joined(self, parts: list[str]) -> str:
        is_spaced = has_spaced_words(parts) or not is_unspaced(self.target_language)
        return as_one_line((" " if is_spaced else "").join(parts))

    def _parts(self, sentence: str) -> list[str]:
        line = as_one_line(sentence)
        parts = split_line(line, self._source_vocabulary, self._config.max_source_tokens)
        return [part if len(parts) == 1 else part.strip() for part in parts if part.strip()]

    def _translate_tokens(self, sources: Sentences, beam: int, batch_size: int | None) -> list[str]:
        hypotheses = _BATCH_HYPOTHESES[self._transformer.tokens.weight.device.type]
        batch_size = batch_size or max(1, hypotheses // beam)
        growth = 1.5 * max(1.0, self._config.length_ratio)
        limits = np.minimum(growth * sources.lengths + 10, self._config.model.max_positions - 1)
        outputs: list[Sequence[int]] = [[] for _ in range(len(sources))]
        for batch in _similar_lengths(sources.lengths, batch_size):
            results = beam_search(
                self._transformer, sources.take(batch), limits[batch].astype(int).tolist(), beam
            )
            for index, result in zip(batch, results, strict=True):
                outputs[index] = result[0].tokens if result else []
        return self._target_vocabulary.decode(outputs)


def _similar_lengths(lengths: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = min(
            batch_size, max(1, batch_size * _BATCH_TOKENS_PER_HYPOTHESIS // lengths[order[0]])
        )
        yield order[:count]
        order = order[count:]
