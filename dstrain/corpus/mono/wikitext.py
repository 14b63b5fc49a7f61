"""Finds the prose in a page of wikitext, so that only that has to be parsed."""

import re
from collections.abc import Iterator

from dstrain.base.languages import find_language, is_unspaced
from dstrain.corpus.mono.back_matter import is_back_matter, without_reference_lists
from dstrain.corpus.mono.chinese import resolve_converter_markup
from dstrain.corpus.mono.inline import visible_text
from dstrain.corpus.mono.numbers import HOLE, SEAM
from dstrain.corpus.mono.templates import is_inline_template

MAX_PARAGRAPH_CHARACTERS = 20_000
MAX_DEPTH = 30

_REFERENCE_LIST = re.compile(r"\{\{ *reflist\b", re.IGNORECASE)

# Tags whose content is no wikitext, or no prose: it may hold any bracket, so it goes first.
_FORMULA_TAGS = {"math", "chem", "ce", "hiero", "score", "syntaxhighlight", "source"}
_SILENT_TAGS = {"ref", "references", "gallery", "timeline", "imagemap", "graph", "pre", "rt", "rp"}
_SILENT_TAGS |= {"includeonly", "templatedata", "inputbox", "mapframe", "categorytree"}
_OPAQUE_TAGS = {*_FORMULA_TAGS, *_SILENT_TAGS, "nowiki"}
_OPAQUE_START = re.compile(rf"<(?:!--|((?i:{'|'.join(_OPAQUE_TAGS)}))(?=[\s/>])[^<>]*>)")
_OPAQUE_END = {name: re.compile(rf"</(?i:{name})\s*>") for name in _OPAQUE_TAGS}
_OPAQUE_END["comment"] = re.compile("-->")
_MAY_START_NUMBER = re.compile(r"[\d\[{']|[.,]\d|<(?!ref|!--)")
_AS_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "[]{}|<>'*#=:"}

_BRACES = re.compile(r"\{\{|\}\}")
_NESTING = re.compile(r"\{\{|\}\}|\[\[|\]\]")
_TEMPLATE_NAME = re.compile(r"\{\{([^|{}]*)")
_LONE_PICTURE = re.compile(
    r"\[\[(?i:file|image|ファイル|画像):(?:[^\[\]]++|\[\[[^\[\]]*+\]\])*+\]\]\s*"
)
_NOT_PROSE_STARTS = ("|", "!", " ", ";", "----")
_LIST_MARKS = "*#:;"
_STANDS_ALONE = re.compile(r"[*#:;|! <=]|\{\{|\[\[[^\]|]*:|__|$")


class UnreadablePage(Exception):
    """Too large or too deeply nested to be an article."""


def wikitext_paragraphs(text: str, language: str, traditional: bool) -> list[str]:
    text = _without_opaque_tags(text)
    if language == "zh":
        text = resolve_converter_markup(text, traditional)
    written = find_language(language)
    sentence_end = re.compile(f"[{written.sentence_ends}]" if written.marks_sentence_ends else "")
    paragraphs = []
    lines = without_reference_lists(_top_level_lines(text), sentence_end)
    for line in _unwrapped(lines, language):
        if line.startswith(_NOT_PROSE_STARTS) or not sentence_end.search(line):
            continue
        if _LONE_PICTURE.fullmatch(line):
            continue
        if len(line) > MAX_PARAGRAPH_CHARACTERS and ("{{" in line or "[" in line):
            raise UnreadablePage
        paragraphs += visible_text(line.lstrip(_LIST_MARKS), language).split("\n")
    return paragraphs


def _without_opaque_tags(text: str) -> str:
    pieces = []
    position = 0
    never_closed = set()  # searching again for each of them would take quadratic time
    while start := _OPAQUE_START.search(text, position):
        pieces.append(text[position : start.start()])
        position = start.end()
        name = (start[1] or "comment").casefold()
        if name == "references":
            pieces.append("{{reflist}}")
        if not start[0].endswith("/>"):
            closable = name in _OPAQUE_END and name not in never_closed
            end = _OPAQUE_END[name].search(text, position) if closable else None
            if end is None and name == "comment":
                return "".join(pieces)
            if end is None:
                never_closed.add(name)
                pieces.append(HOLE)
                continue
            if name == "nowiki":
                pieces.append(text[position : end.start()].translate(_AS_ENTITIES))
            elif name in _FORMULA_TAGS:
                content = text[position : end.start()].strip()
                pieces.append(SEAM + content if content.isalnum() else HOLE)
            position = end.end()
        # A comment parts nothing for the reader. Elsewhere a seam would hide a line's shape.
        if name not in ("comment", "nowiki") and _MAY_START_NUMBER.match(text, position):
            pieces.append(SEAM)
    return "".join(pieces) + text[position:]


def _top_level_lines(text: str) -> Iterator[str]:
    """Lines outside tables and back matter; a template that spans lines stays in one piece."""
    held: list[str] = []
    open_templates = open_tables = 0
    back_matter_level = empty_section_level = 0
    for line in text.split("\n"):
        if len(line) > 4 * MAX_DEPTH:
            _check_depth(line)
        if line[:1] == "=" and (heading := line.rstrip()).endswith("="):
            # Whatever was left open ends here, so that one typo costs one section.
            held, open_templates, open_tables = [], 0, 0
            level = len(heading) - len(heading.lstrip("="))
            if not back_matter_level or level <= back_matter_level:
                back_matter_level = level if is_back_matter(heading.strip("=")) else 0
            empty_section_level = level
            yield ""
            continue
        if empty_section_level and line.strip():
            # A section that starts with the list of footnotes, whatever its heading.
            if _REFERENCE_LIST.match(line):
                back_matter_level = back_matter_level or empty_section_level
            empty_section_level = 0
        if back_matter_level:
            continue
        if "{" not in line and "}" not in line and "table" not in line:
            if open_templates:
                held.append(line)
            elif not open_tables:
                yield line
            continue
        if not open_templates:
            start = line.lstrip(" \t:")
            was_in_table = open_tables
            open_tables += start.startswith("{|") - start.startswith("|}")
            if "<" in line:
                open_tables += line.count("<table") - line.count("</table")
            open_tables = max(open_tables, 0)
            if open_tables > MAX_DEPTH:
                raise UnreadablePage
            if open_tables or was_in_table or start.startswith("<table"):
                continue
        open_templates = max(open_templates + line.count("{{") - line.count("}}"), 0)
        if open_templates > MAX_DEPTH:
            raise UnreadablePage
        if open_templates:
            held.append(line)
        else:
            whole = " ".join([*held, line]) if held else line
            yield _after_block_templates(whole, bool(held)) if whole.startswith("{{") else whole
            held = []


def _check_depth(line: str) -> None:
    if line.count("{{") + line.count("[[") <= MAX_DEPTH:
        return
    depth = 0
    for bracket in _NESTING.findall(line):
        depth = depth + 1 if bracket in ("{{", "[[") else max(depth - 1, 0)
        if depth > MAX_DEPTH:
            raise UnreadablePage


def _after_block_templates(line: str, spans_lines: bool) -> str:
    """Drops the infoboxes and notices that a line starts with."""
    depth = start = 0
    for brace in _BRACES.finditer(line):
        if depth == 0:
            name = _TEMPLATE_NAME.match(line, brace.start())
            if not name or line[start : brace.start()].strip() or is_inline_template(name[1]):
                break
        depth += 1 if brace[0] == "{{" else -1
        if depth == 0:
            rest = line[brace.end() : brace.end() + 8].lstrip()
            # Followed by plain words, a short unknown template is the sentence's first word.
            if rest and not spans_lines and not rest.startswith(("{{", "'''")):
                break
            start = brace.end()
    return line[start:].lstrip()


def _unwrapped(lines: Iterator[str], language: str) -> Iterator[str]:
    """Joins the lines of a sentence that its author wrapped."""
    wrapped: list[str] = []
    joiner = "" if is_unspaced(language) else " "
    for line in lines:
        if _STANDS_ALONE.match(line):
            if wrapped:
                yield joiner.join(wrapped)
                wrapped = []
            if line:
                yield line
            continue
        wrapped.append(line)
        if not _ends_midway(line.rstrip()[-1:], language):
            yield joiner.join(wrapped)
            wrapped = []
    yield joiner.join(wrapped)


def _ends_midway(last_character: str, language: str) -> bool:
    if is_unspaced(language):
        return last_character in ",，、" or "ぁ" <= last_character <= "ん"
    return last_character in ",;]" or last_character.isalnum()
