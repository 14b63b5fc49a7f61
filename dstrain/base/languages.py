"""The one table of languages: what a code says about how its text is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import langcodes
from langcodes.data_dicts import LIKELY_SUBTAGS

from dstrain.base.errors import UserError

# Spellings that no standard has. `simple` is a Wikipedia edition; `no` is the one in Bokmål.
_ALIASES = {"jp": "ja", "cn": "zh", "simple": "en", "nb": "no"}
_ALIASES |= {"japanese": "ja", "chinese": "zh", "english": "en"}
_MORE_NAMES = {"zh": "汉语 漢語 华语 華語 mandarin", "ja": "和文 和訳 日本语", "en": "英訳"}
# File suffixes that stand for any language, though the standard gives each to one.
_PLACEHOLDERS = ("src", "tgt", "trg", "ref", "hyp", "und", "mul")
# ISO 15924 codes that stand for several of Unicode's scripts, or for part of one.
_UNICODE_SCRIPTS = {
    "Jpan": ("Hira", "Kana", "Hani"),
    "Kore": ("Hang", "Hani"),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Aran": ("Arab",),
}
# Languages in wide use in a script besides their likeliest one.
_SECOND_SCRIPTS = {
    "Latn": "be ber kk ky sr tg tt ug zgh shi nan hak cdo",
    "Cyrl": "az bs crh kaa sh tk uz",
    "Arab": "az ha ku ms pa uz",
    "Deva": "ks sd",
    "Mong": "mn",
}
_UNSEGMENTED_SCRIPTS = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt")
_BLEU_TOKENIZERS = {"Jpan": "ja-mecab", "Hans": "zh", "Hant": "zh", "Hani": "zh"} | dict.fromkeys(
    _UNSEGMENTED_SCRIPTS, "char"
)
_UNSPACED_ENDS = "。．｡！？!?"
# Latin; Indic; Arabic; Armenian; Ethiopic; Burmese; Khmer; Tibetan; Mongolian; Canadian
# syllabics; Ol Chiki; Meetei. None of these marks means anything else in another script.
_SPACED_ENDS = ".!?" + "।॥" + "؟۔" + "։" + "።፧" + "။" + "។៕" + "།༎" + "᠃" + "᙮" + "᱾᱿" + "꯫"
# Greek asks with a semicolon, and Armenian's full stop is often typed as a colon.
_MORE_ENDS = {"Grek": ";\u037e", "Armn": ":"}


@dataclass(frozen=True)
class Language:
    """`code` is the shortest one, without script or region. `script` is from ISO 15924, and is
    the likeliest one unless `names_script`; it is None if the code is not known."""

    code: str
    script: str | None = None
    names_script: bool = False

    @property
    def scripts(self) -> tuple[str, ...]:
        """Unicode's names of the scripts that its text may be in."""
        if self.script is None:
            return ()
        second = [script for script, codes in _SECOND_SCRIPTS.items() if self.code in codes.split()]
        usual = _UNICODE_SCRIPTS.get(self.script, (self.script,))
        return usual if self.names_script else (*usual, *second)

    @property
    def bleu_tokenizer(self) -> str:
        return _BLEU_TOKENIZERS.get(self.script or "", "13a")

    @cached_property
    def is_unspaced(self) -> bool:
        """No space parts its words or its sentences: Japanese and the Chinese languages."""
        return self.script in ("Jpan", "Hans", "Hant", "Hani")

    @property
    def spaces_words(self) -> bool:
        """False also of Thai, Lao, Khmer, Burmese and Tibetan, which space only clauses."""
        return not self.is_unspaced and self.script not in _UNSEGMENTED_SCRIPTS

    @property
    def sentence_ends(self) -> str:
        if self.is_unspaced:
            return _UNSPACED_ENDS
        return _SPACED_ENDS + _MORE_ENDS.get(self.script or "", "")

    @property
    def marks_sentence_ends(self) -> bool:
        """Thai ends a sentence with a space alone."""
        return self.script != "Thai"


@cache
def find_language(code: str) -> Language:
    """For `ja`, `jpn`, `JA_jp`, `jpn_Jpan`, and so on. Of an unknown code nothing is assumed."""
    base, *subtags = re.split("[-_]", code.lower())
    if base in _PLACEHOLDERS:
        return Language(base)
    base = _ALIASES.get(base, base)
    # `zh-yue` and the like are tags as a whole; in `en_tok` only the start is one.
    tags = ["-".join([base, *subtags[:count]]) for count in range(len(subtags), -1, -1)]
    valid = next(filter(langcodes.tag_is_valid, tags), None)
    if valid is None:
        return Language(base)
    tag = langcodes.Language.get(valid).prefer_macrolanguage()
    base = tag.language or base
    # For a language that it has no data on, the library would guess Latin.
    script = tag.script or (tag.maximize().script if base in LIKELY_SUBTAGS else None)
    return Language(_ALIASES.get(base, base), script, tag.script is not None)


@cache
def names_of_language(code: str) -> tuple[str, ...]:
    """What every language calls this one."""
    from language_data.names import code_to_names  # slow to import

    base = base_language(code)
    return (*code_to_names(base).values(), *_MORE_NAMES.get(base, "").split())


def base_language(code: str) -> str:
    return find_language(code).code


@cache
def is_unspaced(code: str) -> bool:
    return find_language(code).is_unspaced


def has_spaced_words(lines: Sequence[str]) -> bool:
    """True of English, and of Japanese or Chinese that a segmenter has split."""
    return sum(line.count(" ") for line in lines) > 0.1 * sum(map(len, lines))


def check_language(code: str) -> None:
    # Codes become parts of file names and of metric names.
    if not isinstance(code, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,31}", code):
        raise UserError(f"{code!r} is not a language code. Use one such as ja, zh or en.")


class Direction(NamedTuple):
    """From one language to another. Parallel text lies in this order too."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"
