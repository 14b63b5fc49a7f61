"""Whether a full stop belongs to the word before it, as to an abbreviation or an ordinal."""

import re
from functools import cache

from dstrain.base.languages import Language

_TITLE = re.compile(
    "Mrs?|Ms|Dr|Prof|St|Mt|Ft|Gen|Col|Lt|Maj|Capt|Sgt|Adm|Gov|Sen|Rep|Rev|Hon|Pres|Fr|Messrs"
    "|vs|cf|ca|pp|fl|lit|approx|viz|e\\.g|i\\.e"
)
_LETTER = r"[^\W\d_가-힣]"
# As in J. Smith, z.B. and Ph.D.
_INITIALS = re.compile(rf"(?:{_LETTER}{{1,2}}\.-?)+{_LETTER}{{1,2}}|{_LETTER}")
_ENGLISH_UNIT_OR_VARIABLE = re.compile("[ae-oqs-uw-z]")
_NAME_SUFFIX = re.compile("Jr|Sr|Inc|Ltd|Co|Corp|Bros|etc|al")
_CONSONANT = "[b-df-hj-np-tv-xzбвгджзклмнпрстфхцчшщ]"
_WITHOUT_VOWELS = re.compile(f"(?![kcm]m$|kg$|[ксм]м$|кг$)(?i:{_CONSONANT}){_CONSONANT}{{1,3}}")
_BEFORE_NUMBER = re.compile(
    "nos?|vols?|figs?|eqs?|sec|op|art|ch|jan|feb|mar|apr|jun|jul|aug|sept?|oct|okt|nov|de[cz]|est",
    re.IGNORECASE,
)
_ORDINAL = re.compile(r"(?:\d{1,3}\.?[-–/]|\d\d?\.)?\d{1,3}|[IVX]{1,6}")
_WRITES_ORDINALS_WITH_STOP = re.compile(
    "de|gsw|bar|nds|lb|da|no|nn|is|fo|fi|et|lv|pl|cs|sk|[dh]sb|sl|hr|bs|sr|sh|hu|tr|eu"
)
_GERMAN_ARTICLE = re.compile("[Zz]u[mr]|[Dd](?:e[mnrs]|as|ie)|[Aa]m|[Bb]eim|(?:sein|ihr)e[mnrs]?")
# Words that take a capital only to start a sentence.
_OPENERS = {
    "en": "The This These That It Its He She They His Her Their In On At As After When However "
    "There But A An By For During Although While Some Many Most We You What",
    "de": "Der Die Das Den Dem Des Ein Eine Einer Er Sie Es Ich Wir Im In Am An Auf Aus Bei Mit "
    "Nach Seit Von Vor Zu Zum Zur Für Als Ab Bis Um Danach Dann Dabei Damit Daher Dort Dies Diese "
    "Dieser Dieses Sein Seine Ihr Ihre Auch Aber Doch Heute Später Während Wegen Außerdem",
}


def writes_ordinals_with_stop(language: Language) -> bool:
    return bool(_WRITES_ORDINALS_WITH_STOP.fullmatch(language.code))


def stop_is_part_of_word(before: str, following: str, language: Language, is_cased: bool) -> bool:
    """`before` is the text up to the stop, and `following` the word after it."""
    *_, previous, word = ["", "", *before.rsplit(maxsplit=2)]
    word = word.lstrip("\"'“‘„«([")
    forms = {word} if is_cased else {word, word.capitalize()}
    if any(map(_TITLE.fullmatch, forms)):
        return True
    if following[0].isdigit() and _BEFORE_NUMBER.fullmatch(word):
        return True
    if language.code == "de" and word.isdigit() and _GERMAN_ARTICLE.fullmatch(previous):
        return True
    if language.code == "en" and is_cased and _ENGLISH_UNIT_OR_VARIABLE.fullmatch(word):
        return False
    listed, numeric = _moses_prefixes(language.code)
    may_be_part = (
        _INITIALS.fullmatch(word)
        or any(map(_NAME_SUFFIX.fullmatch, forms))
        or forms & listed
        or (following[0].isdigit() and forms & numeric)
        or (language.code != "en" and _WITHOUT_VOWELS.fullmatch(word))
        or (_ORDINAL.fullmatch(word) and writes_ordinals_with_stop(language))
    )
    if not may_be_part:
        return False
    opener = following if is_cased else following.title()
    return opener not in _OPENERS.get(language.code, "").split()


@cache
def _moses_prefixes(code: str) -> tuple[set[str], set[str]]:
    """Moses's abbreviations, and those that are abbreviations only before a number."""
    if code == "en":
        return set(), set()
    from sacremoses import NonbreakingPrefixes

    entries = [entry.split() for entry in NonbreakingPrefixes().words(code)]
    return (
        {word for word, *note in entries if not note and not word.isdigit()},
        {word for word, *note in entries if note},
    )
