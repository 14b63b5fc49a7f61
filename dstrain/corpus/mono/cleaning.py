"""Mends what lost markup leaves in a paragraph, and tells which sentences are clean."""

import re
from functools import lru_cache

from dstrain.base.languages import find_language, is_unspaced
from dstrain.corpus.abbreviations import writes_ordinals_with_stop
from dstrain.corpus.mono.numbers import HOLE, SEAM, with_numbers_intact

MIN_UNSPACED_CHARACTERS, MAX_UNSPACED_CHARACTERS = 5, 500
MIN_WORDS, MAX_SPACED_CHARACTERS = 3, 1200

_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"
)
_ASIDE = re.compile(r"([（(])([^（()）]*+)([）)])")
_ASIDE_SEPARATOR = re.compile(r"([、；;]\s*|,(?!\d)\s*|，(?!(?<=\d，)\d)\s*)")
_DAMAGED_ASIDE = re.compile(
    rf"^[\s、，,；;：:/]*$|^\s*[、，,；;：:]|[、，,；;：:]\s*(?:$|[、，,；;])|{HOLE}"
)
_LOST_PART = re.compile(rf"^[\W_]*$|[：:]\s*$|^\s*[：:]|{HOLE}")
_REMOVED = "\0"
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[,;)]|\.(?: |$))| (?<=\( )")
_HAN = "\u3400-\u9fff"
_SPACE_BESIDE_WIDE_PUNCTUATION = re.compile(
    " (?:(?=[、。，（）「」『』])|(?<=[、。，（）「」『』] ))"
)
_SPACE_BETWEEN_HAN = re.compile(f" (?<=[{_HAN}] )(?=[{_HAN}])")

_LIST_LABEL = re.compile(r"[※*・•]+ ?|(?:\d{1,2}|[一二三四五六七八九十])(?:[）)] ?|\. )")

_SUSPECT_CHARACTER = re.compile(rf"[{HOLE}\ufffd{{}}|\\\ud800-\udfff\ue000-\uf8ff\[\]'=_/<>&#.\"]")
_MARKUP = re.compile(
    rf"[{HOLE}\ufffd{{}}|\\\ud800-\udfff\ue000-\uf8ff]"
    r"|\[\[|\]\]|''|==|__|://|</?[A-Za-z]|/>|<!--|-->|&#?\w+;|=\"|\"\"|\[[\d\s]*\]"
    r"|\.(?:jpe?g|JPE?G|png|svg|gif|ogg)\b|#(?<![A-Za-z]#)[^\x00-\x7f]"
)
# Apart, since the regex engine skips ahead only to a single leading class.
_EMPTY_BRACKETS = re.compile(r"[（(「『“《〈【][\s、，,；;：:・]*[）)」』”》〉】]")
_DOUBLED_PUNCTUATION = re.compile("[、，,：；][、，,。；]")
_BAD_START = re.compile(r"[、，。,.;；:：）)」』”*#=・→\-–—⁰¹²³⁴-⁹]")
_ANY_BRACKET = re.compile("[「」『』《》„“”（）()]")
_BRACKET_PAIRS = (("「", "」"), ("『", "』"), ("《", "》"))
_OWN_SCRIPT = {"ja": re.compile(f"[ぁ-ヿ{_HAN}]"), "zh": re.compile(f"[{_HAN}]")}
# Traces of a word that was lost before the text reached us.
_GAP = {
    "ja": re.compile(
        "、(?:を|である。|の(?:[、。]|よう))| (?<=[ぁ-ん、] )(?:[のはがをにとで](?![ぁ-ん])|を)"
    ),
    "zh": re.compile("、[和与與及]、|、。"),
}
# The rest of a sentence that began before a list, a quotation or a formula.
_HEADLESS = re.compile(
    "を|[がはでと]、|である。|と(?:いう(?!の|こと|わけ|より)|な[るり]。|[すし][るた]。|述べ|表|書)|の(?!ち)"
)
_CROSS_REFERENCE_ENDS = ("参照。", "参照のこと。", "参照されたい。")
_LIST_ENTRY = re.compile("[ ）]- .*[^ぁ-ん]。$")


def tidy(paragraph: str, language: str) -> str:
    text = paragraph if paragraph.isprintable() else _INVISIBLE.sub("", paragraph)
    text = " ".join(text.split())
    label = _LIST_LABEL.match(text)
    if label and not ("." in label[0] and writes_ordinals_with_stop(find_language(language))):
        text = text[label.end() :]
    if "(" in text or "（" in text:
        text = _ASIDE.sub(_mended_aside, text)
        if _REMOVED in text:  # the aside that held a removed one may be damaged in its turn
            text = _ASIDE.sub(_mended_aside, text)
            text = re.sub(" ?\0+ ?" if is_unspaced(language) else " ?\0+", SEAM, text)
            text = with_numbers_intact(text, language)
    if " " not in text:
        return text
    if not is_unspaced(language):
        return _SPACE_BEFORE_PUNCTUATION.sub("", text)
    text = _SPACE_BESIDE_WIDE_PUNCTUATION.sub("", text)
    return _SPACE_BETWEEN_HAN.sub("", text) if language == "zh" else text


def _mended_aside(aside: re.Match[str]) -> str:
    """A sentence is whole without a bracketed aside, or without one of its parts."""
    opener, inside, closer = aside[1], aside[2].replace(_REMOVED, ""), aside[3]
    if inside.isalnum() or not _DAMAGED_ASIDE.search(inside):
        return aside[0]
    pieces = ["", *_ASIDE_SEPARATOR.split(inside)]
    kept = [
        piece
        for separator, part in zip(pieces[::2], pieces[1::2], strict=True)
        if not _LOST_PART.search(part)
        for piece in (separator, part)
    ]
    return opener + "".join(kept[1:]).strip() + closer if kept else _REMOVED


def is_clean(sentence: str, language: str) -> bool:
    return _is_prose(sentence, language) and not (
        _BAD_START.match(sentence)
        or (_SUSPECT_CHARACTER.search(sentence) and _MARKUP.search(sentence))
        or _EMPTY_BRACKETS.search(sentence)
        or _DOUBLED_PUNCTUATION.search(sentence)
        or _is_unpaired("".join(_ANY_BRACKET.findall(sentence)))
    )


def _is_prose(sentence: str, language: str) -> bool:
    written = find_language(language)
    if not written.is_unspaced:
        words = sentence.split(maxsplit=MIN_WORDS)
        is_lower_case = words and words[0].islower() and words[0].isalpha()
        starts_midway = is_lower_case and written.script != "Geor"  # which has no capitals
        is_long_enough = len(words) >= MIN_WORDS if written.spaces_words else len(sentence) >= 20
        return is_long_enough and len(sentence) <= MAX_SPACED_CHARACTERS and not starts_midway
    family = "ja" if language == "ja" else "zh"
    return bool(
        MIN_UNSPACED_CHARACTERS <= len(sentence) <= MAX_UNSPACED_CHARACTERS
        and _OWN_SCRIPT[family].search(sentence)
        and not _GAP[family].search(sentence)
        and not _HEADLESS.match(sentence)
        and not sentence.endswith(_CROSS_REFERENCE_ENDS)
        and not ("- " in sentence and _LIST_ENTRY.search(sentence))
        and sentence.count('"') % 2 == 0
    )


@lru_cache(maxsize=4096)
def _is_unpaired(brackets: str) -> bool:
    count = brackets.count
    return (
        count("(") + count("（") != count(")") + count("）")
        or any(count(opener) != count(closer) for opener, closer in _BRACKET_PAIRS)
        # German closes „ with “, Polish with ”, and Swedish opens with ”.
        or (count("„") + count("“") + count("”")) % 2 == 1
    )
