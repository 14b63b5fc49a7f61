"""Chinese Wikipedia's converter markup, and conversion between Simplified and Traditional."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

_INNERMOST_MARKUP = re.compile(r"-\{(?!\{[^{])((?:(?!-\{|\}-).){0,2000}+)\}-", re.DOTALL)
_MAX_MARKUP_DEPTH = 3
_FLAGS = re.compile(r"\s*((?:[AHRTDN-]|zh[a-z-]*|[; ])*)\|")
_VARIANT = re.compile(r"(?:^|;|=>)\s*(zh(?:-[a-z]+)?)\s*:([^;]*)", re.IGNORECASE)
_PREFERRED_VARIANTS = {False: ("zh-cn", "zh-hans", "zh-sg"), True: ("zh-tw", "zh-hant", "zh-hk")}

# OpenCC's t2s leaves these. Its tw2s does not, but corrupts text that is Simplified already.
_ASPECT_PARTICLE = re.compile(
    r"著(?<![显卓昭土名巨钜原专论编译合撰所遗新拙共较渐尤彰》]著)(?![名作称述者书录有于文成\W]|$)"
    r"|著(?<=[味志行系连]著)(?=\W)"
)
_NOT_HAN = re.compile("[^\u4e00-\u9fff]+")
_PRONOUNS = {"牠": "它", "妳": "你"}
_QUOTES = {False: str.maketrans("「」『』", "“”‘’"), True: str.maketrans("“”", "「」")}
_ANY_QUOTE = re.compile("[「『“]")


def resolve_converter_markup(text: str, traditional: bool) -> str:
    for _ in range(_MAX_MARKUP_DEPTH):
        if "-{" not in text:
            break
        text = _INNERMOST_MARKUP.sub(lambda markup: _shown_text(markup, traditional), text)
    return text


def _shown_text(markup: re.Match[str], traditional: bool) -> str:
    body = markup[1]
    if match := _FLAGS.match(body):
        flags = {flag.strip() for flag in match[1].split(";")}
        body = body[match.end() :]
        if flags & {"H", "T", "-"}:
            return ""
        if "R" in flags:
            return body
    variants = {name.lower(): text.strip() for name, text in _VARIANT.findall(body)}
    preferred = (variants[name] for name in _PREFERRED_VARIANTS[traditional] if name in variants)
    return next(preferred, next(iter(variants.values()), body))


def is_traditional(lines: Iterable[str]) -> bool | None:
    """None if the text does not show its script."""
    text = "".join(lines)
    lead = _count_missing(text, "gb2312", "big5") - _count_missing(text, "big5", "gb2312")
    return lead > 0 if lead else None


def _count_missing(text: str, lacking: str, having: str) -> int:
    """Chinese characters that one script's classic character set has and the other's lacks."""
    kept = _NOT_HAN.sub("", text).encode(having, "ignore").decode(having)
    return len(kept) - len(kept.encode(lacking, "ignore")) // 2


def in_script(sentence: str, traditional: bool) -> str:
    return _to_traditional(sentence) if traditional else _to_simplified(sentence)


def _to_traditional(sentence: str) -> str:
    # Converting again would change characters that both scripts have, such as 台 and 后.
    if is_traditional([sentence]) and not _count_missing(sentence, "big5", "gb2312"):
        return sentence
    return str(_converter("s2tw").convert(sentence))


def _to_simplified(sentence: str) -> str:
    text = str(_converter("t2s").convert(sentence))
    if text != sentence:
        text = _ASPECT_PARTICLE.sub("着", text)
    for traditional, simplified in _PRONOUNS.items():
        text = text.replace(traditional, simplified)
    return text


def with_quotes_of_script(text: str, traditional: bool) -> str:
    return text.translate(_QUOTES[traditional]) if _ANY_QUOTE.search(text) else text


@cache
def _converter(conversion: str) -> Any:
    import opencc

    return opencc.OpenCC(conversion)
