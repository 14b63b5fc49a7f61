"""Where sentences end, in running text and in text that a tokeniser has split into words."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from dstrain.base.languages import Language, find_language
from dstrain.corpus.abbreviations import stop_is_part_of_word

# A bracket still open after this many characters is taken for a typing mistake.
_MAX_BRACKETED = 300
_CONTEXT_CHARACTERS = 30

_CLOSER_OF = dict(zip("「『（(“《〈【", "」』))”》〉】", strict=True))
_OPENERS, _CLOSERS = "".join(_CLOSER_OF), "".join(_CLOSER_OF.values()) + "）"
_BRACKET = re.compile(f"[{_OPENERS}{_CLOSERS}]")
# Finds nothing when every bracket closes before any full stop or other bracket, as most do.
_BRACKET_MAY_HOLD_STOP = re.compile(
    f"[{_OPENERS}][^{_OPENERS}{_CLOSERS}。．｡！？!?.]*+(?![{_CLOSERS}])"
)
_QUOTED = f"{{0,{_MAX_BRACKETED}}}+"
_QUOTATION = re.compile(
    rf'"(?<![A-Za-z0-9]")\S[^"]{_QUOTED}"|"(?<!\S") [^"]{_QUOTED}(?<= )"(?!\S)'
    rf"|„[^„“”]{_QUOTED}[“”]|«[^«»]{_QUOTED}»|»\w[^«»]{_QUOTED}«"
)

_WIDE = "ぁ-ヿ\u3400-\u9fff"
_SPACED_WORDS = re.compile(f" (?<=[{_WIDE}] )[{_WIDE}、。，．？！]")
_NAME_LETTER = "A-Za-zＡ-Ｚａ-ｚァ-ー"
_PARTICLE = (
    "[、，。,のをっ」』）)]|と(?![てこにき])|が(?![んっ])|は(?![いじやっ])|に(?!ほ)"
    "|で(?![もはき])|も(?![うしちっ])|や(?![めっは])"
)
# The leading class lets the regex engine skip to candidates; the branches look back at it.
_UNSPACED_STOP = re.compile(
    "[。．｡！？!?.](?:(?<=[。｡])[。｡]*|(?<!\\.)$"
    # After a Latin letter or katakana, alone, or before a particle, these mostly end nothing.
    f"|(?<=[！？!?])(?<![{_NAME_LETTER} ！？!?].)[！？!?]*+(?!{_PARTICLE})"
    f"|(?<=[{_NAME_LETTER}]？)(?![{_NAME_LETTER}！？]|{_PARTICLE})"
    f"|(?<=[{_WIDE}]\\.)(?=[ {_WIDE}]|$)"
    "|(?<=[^0-9０-９A-ZＡ-Ｚ]．)|(?<=[0-9０-９]{2}．)(?![0-9０-９]))"
)
_QUOTATION_END = re.compile('[。！？][”」』"）)]')
_CARRIES_ON = re.compile("[ぁ-ん，、。；的等（(「『]")
_WHOLLY_QUOTED = re.compile(r' *[「『（(“„«"]([^「」『』（）()“”„«»"]+)[」』）)”“»"] *')
_NEXT_WORD = re.compile(r""" +["'“‘„«»(\[¿¡ ]{0,6}+(\w+\.?|.)""")
_WORD_CHARACTER = re.compile(r"\w")


def split_sentences(text: str, lang: str) -> list[str]:
    """The pieces join to `text`. The last may lack a full stop, and a piece without a word
    stays with the one before it."""
    ends = [0]
    for end in [*sentence_ends(text, lang), len(text)]:
        # A quotation that is part of no sentence may hold several.
        if quoted := _WHOLLY_QUOTED.fullmatch(text, ends[-1], end):
            ends += [quoted.start(1) + inner for inner in sentence_ends(quoted[1], lang)]
        ends.append(end)
    spans = pairwise(ends)
    starts = [start for start, end in spans if _WORD_CHARACTER.search(text, start, end)]
    return [text[start:end] for start, end in pairwise([0, *starts[1:], len(text)])]


def sentence_ends(text: str, lang: str) -> list[int]:
    language = find_language(lang)
    if not language.marks_sentence_ends:
        return [len(text)]
    if not language.is_unspaced:
        return list(_spaced_ends(text, language))
    if not is_segmented(text):
        return _unspaced_ends(text, language)
    places = [place for place, character in enumerate(text, 1) if character != " "]
    return [places[end - 1] for end in _unspaced_ends(text.replace(" ", ""), language)]


def is_segmented(text: str) -> bool:
    """Whether Japanese or Chinese has spaces between its words, not just around Latin ones."""
    # Counting bytes gives Latin letters a third of the weight.
    return " " in text and 30 * len(_SPACED_WORDS.findall(text)) > len(text.encode(errors="ignore"))


def _unspaced_ends(text: str, language: Language) -> list[int]:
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


def _ends_with_quotation(text: str, start: int, end: int, language: Language) -> bool:
    if not _QUOTATION_END.match(text, end - 2):
        return False
    is_aside = text[start] in "（("
    if end == len(text) and not is_aside:
        return True
    # Chinese ends reported speech inside the quotation marks; Japanese carries on after them.
    is_speech = language.code != "ja" and not is_aside
    introduced = start == 0 or text[start - 1] in ("：:，。" if is_speech else "。")
    return introduced and not _CARRIES_ON.match(text, end)


def _enclosed_spans(text: str) -> Iterator[tuple[int, int]]:
    """Quotations and brackets. Inner spans come before the bracket that holds them."""
    for quotation in _QUOTATION.finditer(text):
        yield quotation.span()
    opened: list[tuple[str, int]] = []
    for bracket in _BRACKET.finditer(text):
        character = bracket[0].replace("）", ")")
        if character in _CLOSER_OF:
            opened.append((_CLOSER_OF[character], bracket.start()))
            continue
        for depth in reversed(range(len(opened))):
            closer, start = opened[depth]
            if bracket.start() - start > _MAX_BRACKETED:
                break
            if closer == character:
                del opened[depth:]
                yield start, bracket.end()
                break


@cache
def _spaced_stop(marks: str) -> re.Pattern[str]:
    # Of the marks, only those of ASCII also occur inside words and numbers.
    return re.compile(
        f"""(?P<marks>[{marks}]{{1,3}}+)["'”’»“«)\\]]{{0,4}}+(?:(?= |$)|(?<![\\0-\\x7f]))"""
    )


def _spaced_ends(text: str, language: Language) -> Iterator[int]:
    span_end = {
        place: end for start, end in _enclosed_spans(text) for place in range(start + 1, end)
    }
    is_cased = not text.islower()
    for stop in _spaced_stop(language.sentence_ends).finditer(text):
        end = stop.end()
        # A tokeniser parts a closing quotation mark or bracket from the stop.
        if span_end.get(end) == end + 2 and text[end] == " ":
            end += 2
        if end == len(text) or (
            end not in span_end and _is_boundary(text, stop, end, language, is_cased)
        ):
            yield end


def _is_boundary(
    text: str, stop: re.Match[str], end: int, language: Language, is_cased: bool
) -> bool:
    match = _NEXT_WORD.match(text, end)
    if not match:
        return not stop["marks"].isascii()
    following, before = match[1], text[max(0, stop.start() - _CONTEXT_CHARACTERS) : stop.start()]
    if following in language.sentence_ends + ",;–—-" or before.endswith(". "):
        return False
    is_token = stop[0] == "." and before.endswith(" ")
    # Georgian has lower-case letters only; a truecaser lowers the first word of a sentence.
    if following[0].islower() and is_cased and not is_token and language.script != "Geor":
        return False
    if stop[0] != ".":
        return is_cased or not stop["marks"].startswith("..")
    if is_token and before[-2:-1].isdigit() and following[0].isdigit():
        return False
    return not stop_is_part_of_word(before, following, language, is_cased)
