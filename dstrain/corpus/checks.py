"""Every check on what text says: whether it is still encoded, and in which script it is.

A file is judged by a share of its lines, so a manual may mention `&amp;` or quote Greek.
"""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import regex

from dstrain.base.errors import UserError
from dstrain.base.languages import find_language

type Pair = tuple[str, str]

_SAMPLE_LINES = 2000
_ENCODED_SHARE, _FOREIGN_SHARE = 0.02, 0.7
# A mark that each encoding leaves, its name, and the remedy.
_ENCODINGS = [
    (r"[^\s@]@@(?: |$)", "subword marks (@@)", "Join the pieces: sed -E 's/@@( |$)//g'"),
    (
        r"(?:^| )▁(?:\w| \w)",
        "SentencePiece's marks (▁)",
        "Join the pieces: sed 's/ //g; s/▁/ /g; s/^ //'",
    ),
    (r"\w ##[^\W\d]", "WordPiece's marks (##)", "Join the pieces: sed 's/ ##//g'"),
    (r"\w @-@ \w", "the Moses tokeniser's split hyphens (@-@)", "Detokenise it"),
    (
        r"^(?:[HD]-)?\d+\t-?(?:\d+\.\d+|inf)\t",
        "the number and score columns of an n-best list",
        "Translate without --nbest, or keep each best text alone: cut -f3",
    ),
    (r"^\d+ \|\|\| .* \|\|\| ", "the ||| columns of an n-best list", "Keep each best text alone"),
]
_ENTITY = re.compile(r"&(?:[A-Za-z]{2,8}|#\d{2,7}|#[xX][0-9A-Fa-f]{2,6});")
_UNESCAPE = (
    "Unescape it: python -c "
    "'import html, sys; sys.stdout.writelines(map(html.unescape, sys.stdin))'"
)
_LATIN_WORD = regex.compile(r"(?<!\S)[\p{Latin}'’]+[,.?!]?(?!\S)")
_QUOTATION = regex.compile(r'[\p{Ps}\p{Pi}"].{1,80}?[\p{Pe}\p{Pf}"]')
_SCRIPT_NAMES = {"CJK": "Chinese", "HIRAGANA": "Japanese", "KATAKANA": "Japanese"}


def check_text(lines: Sequence[str], name: object, language: str | None = None) -> None:
    """Refuse text that is still encoded, or whose script is not `language`'s."""
    step = max(1, len(lines) // _SAMPLE_LINES)
    sample = {index + 1: lines[index] for index in range(0, len(lines), step)}
    _check_decoded(sample, name)
    if language:
        _check_script(sample, name, language)


def checked_pairs(
    pairs: Iterable[tuple[int, Pair]], names: Sequence[object], languages: Sequence[str]
) -> Iterator[Pair]:
    """Pass on pairs that come with their line numbers; then check an even sample of them."""
    sample: list[tuple[int, Pair]] = []
    step = 1
    for index, numbered in enumerate(pairs):
        if not index % step:
            sample.append(numbered)
            if len(sample) == 2 * _SAMPLE_LINES:
                sample, step = sample[::2], 2 * step
        yield numbered[1]
    sides = [{number: pair[side] for number, pair in sample} for side in (0, 1)]
    for side, name in zip(sides, names, strict=True):
        _check_decoded(side, name)
    if any(map(_foreign_lines, sides, languages)) and not any(
        map(_foreign_lines, sides, languages[::-1])
    ):
        raise UserError(
            f"{' and '.join(dict.fromkeys(map(str, names)))}: the sides are swapped. The text "
            f"given as {languages[0]} is in {_script_name(sides[0].values())} script, and that "
            f"given as {languages[1]} in {_script_name(sides[1].values())}. Swap "
            + ("--src and --tgt, or give --columns." if names[0] == names[1] else "their names.")
        )
    for side, name, language in zip(sides, names, languages, strict=True):
        _check_script(side, name, language)


def in_wrong_script(lines: Sequence[str], language: str) -> list[bool]:
    """Of each line, whether it is beyond doubt not in `language`."""
    script = _script(language)
    verdicts = [False] * len(lines)
    if script and lines:
        for index in script.find_doubtful(lines):
            verdicts[index] = script.is_surely_foreign(lines[index])
    return verdicts


def has_own_letter(text: str, language: str) -> bool:
    script = _script(language)
    return not script or bool(script.own.search(text))


def _check_decoded(sample: dict[int, str], name: object) -> None:
    filled = sum(1 for line in sample.values() if line.strip())
    entities = (_escaping_entities("\n".join(sample.values())), "HTML entities", _UNESCAPE)
    for pattern, marks, remedy in [*_ENCODINGS, entities]:
        search = re.compile(pattern).search
        found = [number for number, line in sample.items() if search(line)]
        if found and len(found) >= min(filled / 2, max(2, _ENCODED_SHARE * filled)):
            raise UserError(
                f"{name}, line {found[0]}: the text still holds {marks}, as do "
                f"{len(found) / filled:.0%} of its lines. {remedy}"
            )


def _escaping_entities(text: str) -> str:
    """A pattern for the entities that stand in place of their character, not beside it."""
    plain = _ENTITY.sub("", text)
    escaping = [
        entity
        for entity, count in Counter(_ENTITY.findall(text)).items()
        if len(character := html.unescape(entity)) == 1 and plain.count(character) <= count
    ]
    return "|".join(escaping) or "(?!)"


def _check_script(sample: dict[int, str], name: object, language: str) -> None:
    if foreign := _foreign_lines(sample, language):
        raise UserError(
            f"{name}, line {foreign[0]}: the text is in {_script_name(sample.values())} script, "
            f"which contradicts the language {language}. Give the text's own language, or name "
            "an unusual script in the code, as in hi-Latn."
        )


def _foreign_lines(sample: dict[int, str], language: str) -> list[int]:
    """The lines in another script, if they are most of those that show one."""
    script = _script(language)
    verdicts = {number: script and script.is_foreign(line) for number, line in sample.items()}
    foreign = [number for number, verdict in verdicts.items() if verdict]
    judged = sum(verdict is not None for verdict in verdicts.values())
    return foreign if len(foreign) > max(_FOREIGN_SHARE * judged, len(sample) / 10) else []


def _script_name(lines: Iterable[str]) -> str:
    names: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, "".join(lines))).items():
        word = unicodedata.name(letter, "unknown").split()[0]
        names[_SCRIPT_NAMES.get(word, word.title())] += count
    # Every script borrows Latin, and Japanese borrows Chinese.
    names["Latin"] //= 4
    names["Japanese"] *= 4
    return names.most_common(1)[0][0]


class _Script:
    """Tells a language's letters from others. Latin is foreign only where it stands alone."""

    def __init__(self, scripts: Sequence[str]) -> None:
        def letters(names: Iterable[str]) -> str:
            return "".join(rf"\p{{Script={name}}}" for name in names)

        self._is_latin = "Latn" in scripts
        # Japanese and Korean may hold Chinese characters, but are not written in them alone.
        self._telling = regex.compile(f"[{letters(set(scripts) - {'Hani'} or scripts)}]")
        self.own = regex.compile(f"[{letters(scripts)}]")
        self._other = regex.compile(rf"[^\P{{L}}{letters([*scripts, 'Latn', 'Zyyy'])}]")

    def is_foreign(self, line: str) -> bool | None:
        """The likelier answer, or None if the line is too short to tell."""
        own, other = len(self.own.findall(line)), len(self._other.findall(line))
        if self._telling.search(line):
            return 3 * other > own
        # A name, a term or a heading may be all Latin, or all Chinese characters.
        words = len(_LATIN_WORD.findall(line))
        return other >= 2 or words >= 3 or own + words >= (2 if _is_sentence(line) else 7) or None

    @cached_property
    def _kinds(self) -> bytearray:
        """By code point: 1 for a telling letter, 2 for a foreign one or any beyond 16 bits."""
        kinds, characters = bytearray(0x10000), "".join(map(chr, range(0x10000)))
        for kind, pattern in enumerate([self._telling, self._other], 1):
            for letter in pattern.findall(characters):
                kinds[ord(letter)] = kind
        kinds[-1] = 2
        return kinds

    def find_doubtful(self, lines: Sequence[str]) -> list[int]:
        """The few that lack a telling letter or hold a foreign one, without a search of each."""
        import numpy as np  # `extract` starts a tenth of a second sooner without it.

        text = ("\n".join(lines) + "\n").encode("utf-32-le", "surrogatepass")
        kinds = np.asarray(self._kinds).take(np.frombuffer(text, "<u4"), mode="clip")
        lengths = np.fromiter(map(len, lines), int) + 1
        by_line = np.bitwise_or.reduceat(kinds, lengths.cumsum() - lengths)
        return list(np.flatnonzero(by_line != 1))

    def is_surely_foreign(self, line: str) -> bool:
        if self._telling.search(line):
            line = _QUOTATION.sub("", line)
            own, other = len(self.own.findall(line)), len(self._other.findall(line))
            return other >= 4 and other * (1 if self._is_latin else 3) > own
        characters = "".join(self.own.findall(line))
        # Japan's character set lacks many of Chinese's.
        is_chinese = len(characters) >= (4 if b"?" in characters.encode("cp932", "replace") else 10)
        words = len(_LATIN_WORD.findall(line))
        if words >= 6 or len(self._other.findall(line)) >= 4:
            return True
        return _is_sentence(line) and (is_chinese or (words >= 3 and not characters))


def _is_sentence(line: str) -> bool:
    return line.rstrip().endswith(tuple("。．？！.?!"))


@cache
def _script(language: str) -> _Script | None:
    scripts = find_language(language).scripts
    try:
        return _Script(scripts) if scripts else None
    except regex.error:  # a script that Unicode does not tell apart, such as Fraktur
        return None
