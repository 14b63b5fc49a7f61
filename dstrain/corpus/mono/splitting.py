"""Paragraphs into sentences. Text after the last full stop is no sentence, and is left out."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from dstrain.languages import UNSPACED_LANGUAGES

# A bracket still open after this many characters is taken for a typing mistake.
MAX_BRACKETED_CHARACTERS = 300

SENTENCE_END = re.compile("[。．｡！？.!?।؟։።]")
UNSPACED_SENTENCE_END = re.compile("[。．｡！？!?]")

_CLOSER_OF = dict(zip("「『（(“《〈【", "」』))”》〉】", strict=True))
_OPENERS, _CLOSERS = "".join(_CLOSER_OF), "".join(_CLOSER_OF.values()) + "）"
_BRACKET = re.compile(f"[{_OPENERS}{_CLOSERS}]")
# Finds nothing when every bracket closes before any full stop or other bracket, as most do.
_BRACKET_MAY_HOLD_STOP = re.compile(
    f"[{_OPENERS}][^{_OPENERS}{_CLOSERS}。．｡！？!?]*+(?![{_CLOSERS}])"
)
_STRAIGHT_QUOTATION = re.compile(rf'"(?<![A-Za-z0-9]")\S[^"]{{0,{MAX_BRACKETED_CHARACTERS}}}+"')
# The leading class lets the regex engine skip to candidates; the branches look back at it.
_UNSPACED_STOP = re.compile(
    "[。．｡！？!?](?:(?<=[。｡])[。｡]*|$"
    # After a Latin letter or katakana, or before a particle, these mostly belong to a name.
    "|(?<=[！？!?])(?<![A-Za-zＡ-Ｚａ-ｚァ-ー！？!?].)[！？!?]*+(?![、，。,のとがをはにでもやっ」』）)])"
    "|(?<=[^0-9０-９A-ZＡ-Ｚ]．)|(?<=[0-9０-９]{2}．)(?![0-9０-９]))"
)
_QUOTATION_END = re.compile('[。！？][”」』"]')
_SPACED_STOP = re.compile(r"""[.!?।؟։።]{1,3}+["'”’»)\]]{0,4}+(?= |$)""")
_NEXT_SENTENCE = re.compile(r""" ["'“‘«(\[¿¡]*(.)""")
_ABBREVIATION = re.compile(
    r"(?:[^\W\d_]\.)*[A-Z]|(?:[A-Za-z]{1,2}\.)+[A-Za-z]|Mrs?|Ms|Dr|Prof|St|Mt|Ft|Gen|Col|Lt|Maj"
    r"|Capt|Sgt|Adm|Gov|Sen|Rep|Rev|Hon|Pres|Fr|Messrs|vs?|cf|ca?|pp?|fl|lit|approx|viz|[bdr]"
)
_BEFORE_NUMBER = re.compile(
    r"Nos?|[Vv]ols?|[Ff]igs?|Op|Art|[Cc]h|no|Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec|al|est"
)
_MAY_END_SENTENCE = re.compile("Jr|Sr|Inc|Ltd|Co|Corp|Bros|etc|al")
_SENTENCE_OPENER = re.compile(
    r" (?:The|This|These|That|It|Its|He|She|They|His|Her|Their|In|On|At|As|After|When|However"
    r"|There|But|An?|By|For|During|Although|While|Some|Many|Most)[ ,]"
)


def split_sentences(paragraph: str, language: str) -> Iterator[str]:
    unspaced = language in UNSPACED_LANGUAGES
    ends = _unspaced_ends(paragraph, language) if unspaced else _spaced_ends(paragraph)
    start = 0
    for end in ends:
        yield paragraph[start:end].strip()
        start = end


def _unspaced_ends(text: str, language: str) -> list[int]:
    ends = [stop.end() for stop in _UNSPACED_STOP.finditer(text)]
    if not ends or ends == [len(text)]:
        return ends
    if '"' not in text and not _BRACKET_MAY_HOLD_STOP.search(text):
        return ends
    outside = set(ends)
    for start, end in _enclosed_spans(text):
        outside.difference_update(ends[bisect_right(ends, start) : bisect_left(ends, end)])
        if _ends_with_quotation(text, start, end, language):
            outside.add(end)
    return sorted(outside)


def _ends_with_quotation(text: str, start: int, end: int, language: str) -> bool:
    if not _QUOTATION_END.match(text, end - 2):
        return False
    if end == len(text):
        return True
    # Chinese ends reported speech inside the quotation marks; Japanese carries on after them.
    introduced = start == 0 or text[start - 1] in "：:，。"
    return language == "zh" and introduced and text[end] not in "，。、；的（("


def _enclosed_spans(text: str) -> Iterator[tuple[int, int]]:
    """Quotations and brackets. Inner spans come before the bracket that holds them."""
    for quotation in _STRAIGHT_QUOTATION.finditer(text):
        yield quotation.span()
    opened: list[tuple[str, int]] = []
    for bracket in _BRACKET.finditer(text):
        character = bracket[0].replace("）", ")")
        if character in _CLOSER_OF:
            opened.append((_CLOSER_OF[character], bracket.start()))
            continue
        for depth in reversed(range(len(opened))):
            closer, start = opened[depth]
            if bracket.start() - start > MAX_BRACKETED_CHARACTERS:
                break
            if closer == character:
                del opened[depth:]
                yield start, bracket.end()
                break


def _spaced_ends(text: str) -> Iterator[int]:
    enclosed = {place for start, end in _enclosed_spans(text) for place in range(start + 1, end)}
    for stop in _SPACED_STOP.finditer(text):
        if stop.end() == len(text) or (stop.end() not in enclosed and _is_boundary(text, stop)):
            yield stop.end()


def _is_boundary(text: str, stop: re.Match[str]) -> bool:
    following = _NEXT_SENTENCE.match(text, stop.end())
    if not following or following[1].islower() or following[1] in ".,;–—-":
        return False
    if stop[0] != ".":
        return True
    word = text[max(0, stop.start() - 20) : stop.start()].rpartition(" ")[2].lstrip("\"'“‘([")
    if _ABBREVIATION.fullmatch(word) or _MAY_END_SENTENCE.fullmatch(word):
        is_title_or_initial = len(word) > 1 and word.isalpha() and _ABBREVIATION.fullmatch(word)
        return not is_title_or_initial and bool(_SENTENCE_OPENER.match(text, stop.end()))
    return not (following[1].isdigit() and _BEFORE_NUMBER.fullmatch(word))
