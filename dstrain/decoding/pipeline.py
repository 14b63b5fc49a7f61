"""From lines to ranked translations: split, search, keep what must be kept, choose, and join."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import Tokenizer
from dstrain.decoding.batching import search_in_batches
from dstrain.decoding.candidates import (
    Candidate,
    Rescorer,
    as_candidates,
    by_score,
    joined_by,
    ranked,
)
from dstrain.decoding.glossary import Glossary
from dstrain.decoding.keeping import translate_keeping, without_overlaps
from dstrain.decoding.mbr import by_agreement
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.search import Search
from dstrain.decoding.spans import Span, copied_spans
from dstrain.decoding.splitting import halved, has_piece, split_line


class Limits(NamedTuple):
    """The most pieces on each side, and how many times longer than its source a target may be."""

    source: int
    target: int
    growth: float

    def of(self, sources: Sentences) -> np.ndarray:
        return np.minimum(self.growth * sources.lengths + 10, self.target).astype(int)


@dataclass(frozen=True)
class Pipeline:
    search: Search
    options: SearchOptions
    source: Tokenizer
    limits: Limits
    rescore: Rescorer | None
    glossary: Glossary | None

    def candidates(self, lines: Iterable[str], needs_scores: bool) -> list[list[Candidate]]:
        by_line, language = list(map(self._sentences, lines)), self.search.direction.target
        sentences = [sentence for line in by_line for sentence in line]
        translate, spans = partial(self._searched, needs_scores), list(map(self._spans, sentences))
        found = translate_keeping(translate, sentences, spans, language)
        return joined_by(by_line, map(by_agreement, found) if self.options.mbr else found, language)

    def trace(self, line: str) -> list[str]:
        search, lines = self.search, []
        for part in (part for sentence in self._sentences(line) for part in self._parts(sentence)):
            source = self.source.encode([part])
            found, traces = search.traced(source, self.limits.of(source).tolist(), self.options)
            (scored,) = as_candidates(search, [part], [found], self.rescore, True)
            best = scored.index(max(scored, key=by_score))
            lines += [f"{number:>2} {step}" for number, step in enumerate(traces[best], 1)]
            if [scored[best].text] != search.texts([found[best].tokens]):
                lines.append(f"Chosen: {scored[best].text}")
        return lines

    def _searched(self, needs_scores: bool, sentences: list[str]) -> list[list[Candidate]]:
        if not sentences:
            return []
        parts = list(map(self._parts, sentences))
        texts = [part for each in parts for part in each]
        sources = self.source.encode(texts)
        found = search_in_batches(self.search, sources, self.limits.of(sources), self.options)
        by_part = map(ranked, as_candidates(self.search, texts, found, self.rescore, needs_scores))
        return joined_by(parts, by_part, self.search.direction.target)

    def _sentences(self, line: str) -> list[str]:
        language, is_whole = self.search.direction.source, self.options.whole_lines
        return split_line(line, language, self.source, self.limits.source, is_whole)

    def _parts(self, sentence: str) -> list[str]:
        return halved(sentence, self.source, self.limits.source)

    def _spans(self, sentence: str) -> list[Span]:
        spans = list(self.glossary.spans(sentence)) if self.glossary else []
        if not self.options.no_copy:
            spans += copied_spans(sentence, self.search.direction, partial(has_piece, self.source))
        return without_overlaps(spans)
