"""Other people's names for languages, in dstrain's codes."""

import re
from collections.abc import Iterable

from dstrain.base.languages import find_language


def own_code(name: str) -> str:
    """`zh` for `zh-cn` and `zho_Hans`, and `zh-Hant` for `zh-tw`."""
    if re.fullmatch("[a-z]{2}", name):
        return name
    language = find_language(name)
    usual = find_language(language.code).script or language.script
    # NLLB calls Korean's script Hangul, which is only the greater part of it.
    is_usual = language.script in (usual, "Hang", None)
    return language.code if is_usual else f"{language.code}-{language.script}"


def by_own_code(names: Iterable[str]) -> dict[str, str]:
    """A name whose code is already taken stands for itself."""
    found: dict[str, str] = {}
    for name in names:
        found[name if own_code(name) in found else own_code(name)] = name
    return found


def known_languages(names: Iterable[str]) -> list[str]:
    """Without such words as `multilingual`."""
    codes = (own_code(name) for name in names if re.fullmatch(r"[a-zA-Z]{2,3}([-_]\w+)*", name))
    return list(dict.fromkeys(code for code in codes if find_language(code).script))
