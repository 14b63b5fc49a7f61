"""Chinese Wikipedia's converter markup, and conversion to Simplified."""

import re
from functools import cache
from typing import Any

_INNERMOST_MARKUP = re.compile(r"-\{(?!\{[^{])((?:(?!-\{|\}-).){0,2000}+)\}-", re.DOTALL)
_MAX_MARKUP_DEPTH = 3
_FLAGS = re.compile(r"\s*((?:[AHRTDN-]|zh[a-z-]*|[; ])*)\|")
_VARIANT = re.compile(r"(?:^|;|=>)\s*(zh(?:-[a-z]+)?)\s*:([^;]*)", re.IGNORECASE)
_PREFERRED_VARIANTS = ("zh-cn", "zh-hans", "zh-sg")

# OpenCC's t2s leaves these. Its tw2s does not, but corrupts text that is Simplified already.
_ASPECT_PARTICLE = re.compile(
    r"著(?<![显卓昭土名巨钜原专论编译合撰所遗新拙共较渐尤彰》]著)(?![名作称述者书录有于文成\W]|$)"
    r"|著(?<=[味志行系连]著)(?=\W)"
)
_PRONOUNS = {"牠": "它", "妳": "你"}
_MAINLAND_QUOTES = str.maketrans("「」『』", "“”‘’")


def resolve_converter_markup(text: str) -> str:
    for _ in range(_MAX_MARKUP_DEPTH):
        if "-{" not in text:
            break
        text = _INNERMOST_MARKUP.sub(_shown_text, text)
    return text


def _shown_text(markup: re.Match[str]) -> str:
    body = markup[1]
    if match := _FLAGS.match(body):
        flags = {flag.strip() for flag in match[1].split(";")}
        body = body[match.end() :]
        if flags & {"H", "T", "-"}:
            return ""
        if "R" in flags:
            return body
    variants = {name.lower(): text.strip() for name, text in _VARIANT.findall(body)}
    preferred = (variants[name] for name in _PREFERRED_VARIANTS if name in variants)
    return next(preferred, next(iter(variants.values()), body))


def to_simplified(sentence: str) -> str:
    text = str(_converter().convert(sentence))
    if text != sentence:
        text = _ASPECT_PARTICLE.sub("着", text)
    for traditional, simplified in _PRONOUNS.items():
        text = text.replace(traditional, simplified)
    return text


def with_mainland_quotes(text: str) -> str:
    return text.translate(_MAINLAND_QUOTES) if "「" in text or "『" in text else text


@cache
def _converter() -> Any:
    import opencc

    return opencc.OpenCC("t2s")
