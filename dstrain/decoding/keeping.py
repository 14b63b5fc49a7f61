"""Making a translation hold its spans, with any model and any search.

A sentence that loses a span is translated again with stand-ins, which models copy more readily.
"""

from collections.abc import Callable, Iterable, Sequence

import regex

from dstrain.base.languages import is_unspaced
from dstrain.corpus.splitting import is_segmented
from dstrain.decoding.candidates import Candidate, ranked
from dstrain.decoding.spans import Span, digits, numbers_in

# From sentences to each one's translations, best first.
type Translate = Callable[[list[str]], list[list[Candidate]]]

_NUMBERS = [str(number) for number in (12, 15, 20, 30, 16, 18, 25, 40, 50, 60, 13, 14, 17, 19)]
_LETTERS = list("XYZABCDEFGHJKLMN")
_BREAK = regex.compile(r"(?<=[ 、，。\p{Hiragana}])(?![\p{Hiragana}\p{P}])|(?= )|^|$")
_CLOSING = regex.compile(r"(?r)[\p{P} ]*$")


def without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """In order. Of two that start together, the longer wins, and then the earlier."""
    chosen: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.stop)):
        if not chosen or span.start >= chosen[-1].stop:
            chosen.append(span)
    return chosen


def translate_keeping(
    translate: Translate, sentences: list[str], spans: Sequence[Sequence[Span]], language: str
) -> list[list[Candidate]]:
    found = translate(sentences)
    results = [_holding(each, wanted) for each, wanted in zip(found, spans, strict=True)]
    # Each round tries the other kind of stand-in.
    for pools in ((_NUMBERS, _LETTERS), (_LETTERS, _NUMBERS)):
        trials = {
            at: stand_ins
            for at, result in enumerate(results)
            if not result and (stand_ins := _stand_ins(sentences[at], spans[at], found[at], *pools))
        }
        masked = [_replaced(sentences[at], each) for at, each in trials.items()]
        for (at, stand_ins), candidates in zip(trials.items(), translate(masked), strict=True):
            restored = (each._replace(text=_restored(each.text, stand_ins)) for each in candidates)
            results[at] = _holding(ranked(list(restored)), spans[at])
    return [
        result
        or ranked([x._replace(text=_inserted(x.text, sentence, wanted, language)) for x in plain])
        for result, plain, sentence, wanted in zip(results, found, sentences, spans, strict=True)
    ]


def _holding(candidates: list[Candidate], spans: Sequence[Span]) -> list[Candidate]:
    if not spans:
        return candidates
    return [each for each in candidates if all(span.is_in(each.text) for span in spans)]


def _stand_ins(
    sentence: str,
    spans: Sequence[Span],
    found: list[Candidate],
    for_numbers: list[str],
    for_others: list[str],
) -> dict[str, Span]:
    """For each span that the best translation lacks, one that the sentence does not hold."""
    chosen: dict[str, Span] = {}
    for span in (span for span in spans if not span.is_in(found[0].text)):
        pool = for_numbers if span.is_number else for_others
        free = (each for each in pool if each not in chosen and not _alone([each]).search(sentence))
        if not (stand_in := next(free, None)):
            return {}
        chosen[stand_in] = span
    return chosen


def _alone(words: Iterable[str]) -> regex.Pattern[str]:
    return regex.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(words)})(?![A-Za-z0-9])")


def _replaced(sentence: str, stand_ins: dict[str, Span]) -> str:
    for stand_in, span in reversed(stand_ins.items()):
        sentence = _spliced(sentence[: span.start], stand_in, sentence[span.stop :])
    return sentence


def _restored(translation: str, stand_ins: dict[str, Span]) -> str:
    return _alone(stand_ins).sub(lambda match: stand_ins[match[0]].text, translation)


def _spliced(before: str, text: str, after: str, is_spaced: bool = False) -> str:
    """With a space wherever two words would run together."""

    def gap(left: str, right: str) -> str:
        pair = left[-1:] + right[:1]
        are_words = len(pair) == 2 and " " not in pair and (is_spaced or pair.isalnum())
        return " " * (are_words and (is_spaced or pair.isascii()))

    return before + gap(before, text) + text + gap(text, after) + after


def _inserted(translation: str, sentence: str, spans: Sequence[Span], language: str) -> str:
    """The last resort: in place of a number that the model made up, or where the source has it."""
    is_spaced = not is_unspaced(language) or is_segmented(translation)
    known = {digits(each.text) for each in numbers_in(sentence)}
    # The translation's own text, in which no edit may split a span that it already holds.
    taken = [
        match.span()
        for text in {span.text for span in spans}
        for match in regex.finditer(regex.escape(text), translation)
    ]
    made_up = [
        each
        for each in numbers_in(translation)
        if digits(each.text) not in known
        and len(each.text) > 1
        and not any(start < each.stop and each.start < stop for start, stop in taken)
    ]
    taken += [(each.start, each.stop) for each in numbers_in(translation)]
    breaks = [
        match.start()
        for match in _BREAK.finditer(_CLOSING.sub("", translation, count=1))
        if not any(start < match.start() < stop for start, stop in taken)
    ]
    edits = []
    for span in {span.text: span for span in spans if not span.is_in(translation)}.values():
        if span.is_number and made_up:
            edits.append((*made_up.pop(0)[:2], span.text))
        else:
            wanted = len(translation) * span.start / max(len(sentence) - span.stop + span.start, 1)
            place = min(breaks, key=lambda each: abs(each - wanted))
            edits.append((place, place, span.text))
    for start, stop, text in sorted(edits, key=lambda edit: edit[:2])[::-1]:
        # Anything after a URL would read as part of it.
        needs_spaces = start == stop and (is_spaced or text.isascii())
        translation = _spliced(translation[:start], text, translation[stop:], needs_spaces)
    return translation
