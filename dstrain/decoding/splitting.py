"""A line into the parts that a model translates, and their translations back into a line."""

import re
from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate, pairwise
from operator import itemgetter

from dstrain.base.languages import is_unspaced
from dstrain.corpus.lines import as_one_line
from dstrain.corpus.normalising import composed
from dstrain.corpus.splitting import is_segmented, split_sentences
from dstrain.data.tokenizer import Tokenizer
from dstrain.decoding.spans import places_inside_urls

_FINER_BREAKS = (re.compile("[、，；;：]|[,:] "), re.compile(" +"))


def as_prepared(line: str) -> str:
    return composed(as_one_line(line))


def split_line(
    line: str, language: str, vocabulary: Tokenizer, max_tokens: int, whole_lines: bool
) -> list[str]:
    """Its sentences. Only spaces are lost."""
    line = as_prepared(line)
    # A model that never saw these, as in text copied from a web page, reads them as bytes.
    for space in "\xa0\u202f":
        if space in line and not has_piece(vocabulary, space):
            line = line.replace(space, " ")
    is_whole = whole_lines and _fits(line, vocabulary, max_tokens)
    sentences = [line] if is_whole else _sentences(line, language)
    if len(sentences) > 1:
        sentences = [sentence.strip() for sentence in sentences]
    return [sentence for sentence in sentences if sentence.strip()]


def _sentences(line: str, language: str) -> list[str]:
    """The ? or ! of a URL ends nothing."""
    sentences = split_sentences(line, language)
    if len(sentences) == 1:
        return sentences
    cuts = sorted(set(accumulate(map(len, sentences))) - places_inside_urls(line))
    return [line[start:stop] for start, stop in pairwise([0, *cuts])]


def has_piece(vocabulary: Tokenizer, character: str) -> bool:
    return character in "".join(vocabulary.pieces(vocabulary.encode([character]).to_lists()[0]))


def _fits(text: str, vocabulary: Tokenizer, max_tokens: int) -> bool:
    return len(text) == 1 or len(vocabulary.encode([text]).tokens) <= max_tokens


def halved(text: str, vocabulary: Tokenizer, max_tokens: int) -> list[str]:
    """Again and again, until each part has at most `max_tokens`."""
    if _fits(text, vocabulary, max_tokens):
        return [text] if text.strip() else []
    cut, margin = len(text) // 2, len(text) // 4
    for pattern in _FINER_BREAKS:
        if ends := [
            match.end() for match in pattern.finditer(text, margin, len(text) - margin - 1)
        ]:
            cut = min(ends, key=lambda end: abs(2 * end - len(text)))
            break
    halves = text[:cut].strip(), text[cut:].strip()
    return [part for half in halves for part in halved(half, vocabulary, max_tokens)]


def best_joins(
    parts: Sequence[Sequence[tuple[str, float]]], language: str
) -> list[tuple[str, float]]:
    """From each part's translations, best first, the lines with the best mean scores."""
    width = max(map(len, parts))
    # A total, and the few parts that do not take their best translation.
    choices: list[tuple[float, dict[int, str]]] = [(0.0, {})]
    for at, part in enumerate(parts):
        longer = (
            (total + score, others | {at: text} if rank else others)
            for total, others in choices
            for rank, (text, score) in enumerate(part)
        )
        choices = nlargest(width, longer, itemgetter(0))
    return [
        (
            _joined([others.get(at, part[0][0]) for at, part in enumerate(parts)], language),
            total / len(parts),
        )
        for total, others in choices
    ]


def _joined(texts: list[str], language: str) -> str:
    texts = [text.strip() for text in texts if text.strip()]
    if not is_unspaced(language) or is_segmented("".join(texts)):
        return " ".join(texts)
    return "".join(
        " " * (left[-1:] + right[0]).isascii() + right for left, right in pairwise(["", *texts])
    ).lstrip()
