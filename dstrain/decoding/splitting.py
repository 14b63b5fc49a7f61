"""Cutting a line that is too long for the model into parts, without losing any text."""

import re

from dstrain.data.vocabulary import Vocabulary

_SENTENCE_END = re.compile(r"[。！？]+[」』）”]*|[.!?．]+[\"')”]* +|．(?![０-９])")
_FINER_BREAKS = (re.compile("[、，；;：]|[,:] "), re.compile(" +"))


def split_line(line: str, vocabulary: Vocabulary, max_tokens: int) -> list[str]:
    """Parts of at most `max_tokens` that join to `line`: its sentences, halved if need be."""
    if _fits(line, vocabulary, max_tokens):
        return [line]
    ends = [match.end() for match in _SENTENCE_END.finditer(line)]
    sentences = (line[start:end] for start, end in zip([0, *ends], [*ends, len(line)], strict=True))
    return [part for text in sentences if text for part in _halved(text, vocabulary, max_tokens)]


def _fits(text: str, vocabulary: Vocabulary, max_tokens: int) -> bool:
    return len(text) == 1 or len(vocabulary.encode([text]).tokens) <= max_tokens


def _halved(text: str, vocabulary: Vocabulary, max_tokens: int) -> list[str]:
    if _fits(text, vocabulary, max_tokens):
        return [text]
    cut, margin = len(text) // 2, len(text) // 4
    for pattern in _FINER_BREAKS:
        if ends := [
            match.end() for match in pattern.finditer(text, margin, len(text) - margin - 1)
        ]:
            cut = min(ends, key=lambda end: abs(2 * end - len(text)))
            break
    return _halved(text[:cut], vocabulary, max_tokens) + _halved(text[cut:], vocabulary, max_tokens)
