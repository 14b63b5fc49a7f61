"""What the names of a table's columns say, in any spelling or language."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from dstrain.base.languages import base_language, find_language, names_of_language
from dstrain.corpus.checks import has_own_letter

_ROLES = (
    "source src original input quelle quelltext ausgangstext origen fuente origine originale "
    "origem fonte bron источник оригинал исходный المصدر स्रोत ต้นฉบับ 원문 원본 "
    "原文 原句 原语 原語 源文 源语 源語 源句 原言語 ソース 翻訳元 入力 输入",
    "target tgt trg translation translated reference output ziel zieltext übersetzung cible "
    "traduction destino traducción tradução traduzione doel vertaling перевод الترجمة अनुवाद "
    "คำแปล 번역 译文 譯文 訳文 译句 翻译 翻譯 翻訳 対訳 目标 目標 目的言語 ターゲット 出力 输出",
)
_MAX_NAME_LENGTH = 40


def plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip(' "').casefold()


def may_be_name(cell: str) -> bool:
    """It is short, and does not end as a sentence does."""
    ends = find_language("en").sentence_ends + find_language("ja").sentence_ends
    return len(cell) <= _MAX_NAME_LENGTH and not cell.rstrip(' "”」').endswith(tuple(ends))


def side_named(cell: str, languages: Sequence[str]) -> int | None:
    """0 or 1 if the cell names one language of the two, or else the source or the target."""
    if not may_be_name(cell):
        return None
    name = plain(re.sub("(?<=[a-z])(?=[A-Z])", " ", cell))
    codes = [base_language(word) for word in re.findall("[a-z]+", name) if len(word) in (2, 3)]
    for named in (
        [name.replace("_", "-") == plain(code).replace("_", "-") for code in languages],
        [base_language(code) in codes[:1] for code in languages],
        [_any_of(names_of_language(code)).search(name) is not None for code in languages],
        [base_language(code) in codes for code in languages],
        [_any_of(tuple(words.split())).search(name) is not None for words in _ROLES],
    ):
        if sum(named) == 1:
            return named.index(True)
    return None


def is_header(pair: Sequence[str], languages: Sequence[str]) -> bool:
    """For names that `side_named` does not know: they cannot be a text and its translation."""
    source, target = names = [plain(cell) for cell in pair]
    if source == target or not all(name and may_be_name(name) for name in names):
        return False
    if any(name == plain(code) for name, code in zip(names, languages, strict=True)):
        return True
    if re.fullmatch(r"([a-z]+)(?:[ _]?\d|[ _][a-z])\t\1(?:[ _]?\d|[ _][a-z])", "\t".join(names)):
        return True  # as col1 and col2, or text_a and text_b
    # Both are in the script of one language alone, or of neither.
    first, second = ([has_own_letter(name, code) for code in languages] for name in names)
    are_words = all(any(map(str.isalpha, name)) and len(name.split()) <= 3 for name in names)
    return are_words and first == second and not all(first)


@cache
def _any_of(words: tuple[str, ...]) -> re.Pattern[str]:
    choices = "|".join(re.escape(plain(word)) for word in words) or "(?!)"
    return re.compile(f"(?<![a-z])(?:{choices})(?![a-z])")
