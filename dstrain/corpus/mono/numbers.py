"""Keeps a number's value when the markup in it or beside it goes."""

import re

# Stands for words that cannot be recovered, such as a formula or an unknown template.
HOLE = "\ufffc"
# Noncharacters, which text never holds: where markup was, and around raised or lowered text.
SEAM, RAISED, LOWERED, LEVEL = "\ufdd0\ufdd1\ufdd2\ufdd3"

_SHIFTED = re.compile(f"([{RAISED}{LOWERED}])([^{RAISED}{LOWERED}{LEVEL}]*+){LEVEL}")
_UNCLOSED = re.compile(f"[{RAISED}{LOWERED}{LEVEL}]")
_INTEGER = re.compile("[-−–+]?[0-9]+[-−+]?")
_FORMS = {
    RAISED: str.maketrans("0123456789-−–+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁻⁺"),
    LOWERED: str.maketrans("0123456789-−–+", "₀₁₂₃₄₅₆₇₈₉₋₋₋₊"),
}
_ORDINAL_SUFFIX = re.compile("st|nd|rd|th|[ºª]|(?:[eè]r|[eè]?re|[eè]me|nde)s?")
# Elsewhere a raised letter is an exponent.
_ORDINAL_LETTER = {"fr": "es?", "nl": "e"} | dict.fromkeys(["es", "gl", "it", "pt"], "[ao]s?")
_DIGIT = re.compile(r"\d")
_BEFORE_FRACTION = re.compile(rf"{SEAM}(?<=\d{SEAM}){SEAM}*+(?=\d+/\d)")
_INSIDE_NUMBER = re.compile(
    rf"{SEAM}(?:(?<=\d{SEAM})|(?<=\d[.,]{SEAM})){SEAM}*+(?=[.,]?{SEAM}*+\d)"
)


def with_numbers_intact(text: str, language: str) -> str:
    """Resolves the marks above. Digits that would run together get a HOLE between them."""
    if LEVEL in text or RAISED in text or LOWERED in text:
        text = _UNCLOSED.sub(HOLE, _SHIFTED.sub(lambda match: _shifted(match, language), text))
    if SEAM in text:
        text = _INSIDE_NUMBER.sub(HOLE, _BEFORE_FRACTION.sub(" ", text)).replace(SEAM, "")
    return text


def _shifted(match: re.Match[str], language: str) -> str:
    shift, inside = match[1], match[2].replace(SEAM, "").strip()
    before = match.string[max(0, match.start() - 8) : match.start()].rstrip(SEAM + " ")[-1:]
    if shift == LOWERED and before.isalpha():  # as H2O is commonly typed
        return inside + SEAM
    if _INTEGER.fullmatch(inside):
        return inside.translate(_FORMS[shift])
    is_suffix = shift == RAISED and (
        _ORDINAL_SUFFIX.fullmatch(inside) or re.fullmatch(_ORDINAL_LETTER.get(language, ""), inside)
    )
    is_mathematics = _DIGIT.search(inside) or before.isdigit() or before == ")"
    return HOLE if inside and is_mathematics and not is_suffix else inside + SEAM
