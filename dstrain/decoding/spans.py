"""The parts of a sentence that must reach its translation, and what each must become."""

import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import regex

from dstrain.base.languages import Direction, find_language

_URL = r"(?:(?:https?|ftp)://|(?<![A-Za-z0-9.])www\.)[!#-;=?-~]+"
_EMAIL = r"(?<![A-Za-z0-9_.%+-])[A-Za-z0-9_.%+-]++@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
_NUMBER = r"[0-9０-９]++(?:[.,，．][0-9０-９]++)*+"
_EMOJI = r"(?:(?=\p{Extended_Pictographic}|\p{Regional_Indicator}|[#*0-9]\ufe0f?\u20e3)\X)+"
_SYMBOL = r"[[\p{So}\p{Sm}\p{Sc}]--[ -~]]"
_LEAST_DIGITS = 4
# A right translation respells these: 5万 or fifty thousand.
_ROUND = regex.compile(r"[0０]{3}$")
_MYRIADS = tuple("万萬億亿千兆만억천")
_SEPARATORS = regex.compile(r"(?<=\d)[.,' ]{1,3}(?=\d)")
_CLOSERS = {")": "(", "]": "[", "}": "{"}


class Span(NamedTuple):
    start: int
    stop: int
    # What the translation must hold.
    text: str
    is_number: bool = False

    def is_in(self, translation: str) -> bool:
        """A number may change its separators and its digits' width, as languages differ there."""
        if not self.is_number:
            # A term that opens the sentence may take a capital.
            opening = self.text[0].upper() + self.text[1:]
            return self.text in translation or translation.startswith(opening)
        plain = unicodedata.normalize("NFKC", translation)
        found = regex.findall(r"\d+", f"{plain} and {_SEPARATORS.sub('', plain)}")
        found += map(digits, regex.findall(_NUMBER, plain))
        return digits(self.text) in found


def digits(number: str) -> str:
    return regex.sub(r"\D", "", unicodedata.normalize("NFKC", number))


def places_inside_urls(text: str) -> set[int]:
    return {
        place
        for each in regex.finditer(_URL, text)
        for place in range(each.start() + 1, each.start() + len(_without_punctuation(each[0])))
    }


def numbers_in(text: str) -> Iterator[Span]:
    return (Span(*each.span(), each[0], True) for each in regex.finditer(_NUMBER, text))


@cache
def _pattern(direction: Direction) -> regex.Pattern[str]:
    kinds = {"url": _URL, "email": _EMAIL, "emoji": _EMOJI, "number": _NUMBER, "symbol": _SYMBOL}
    scripts = [find_language(code).scripts for code in direction]
    # Of an unknown language, no letter can be called foreign.
    if all(scripts):
        own = "".join(rf"\p{{scx={name}}}" for name in {"Latn", "Zyyy", *scripts[0], *scripts[1]})
        word = rf"[\p{{L}}--[{own}]][[\p{{L}}--[{own}]]\p{{M}}]*+"
        kinds["foreign"] = rf"{word}(?: {word})*"
    return regex.compile("|".join(f"(?P<{key}>{each})" for key, each in kinds.items()), regex.V1)


def copied_spans(
    sentence: str, direction: Direction, has_piece: Callable[[str], bool]
) -> Iterator[Span]:
    """URLs, e-mail addresses, long numbers, emoji, other scripts, and symbols new to the model."""
    for match in _pattern(direction).finditer(sentence):
        kind, text = match.lastgroup, match[0]
        if kind == "url":
            text = _without_punctuation(text)
        elif kind == "symbol" and has_piece(text):
            continue
        elif kind == "number":
            is_round = _ROUND.search(text) or sentence.startswith(_MYRIADS, match.end())
            if is_round or len(digits(text)) < _LEAST_DIGITS:
                continue
        yield Span(match.start(), match.start() + len(text), text, kind == "number")


def _without_punctuation(url: str) -> str:
    """Up to a bracket that it never opened, and without the sentence's own marks."""
    opened: list[str] = []
    for at, character in enumerate(url):
        if character in _CLOSERS and _CLOSERS[character] not in opened[-1:]:
            url = url[:at]
            break
        if character in _CLOSERS:
            opened.pop()
        elif character in _CLOSERS.values():
            opened.append(character)
    return url.rstrip(".,;:!?'`*([{")
