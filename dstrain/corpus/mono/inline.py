"""The words that a reader sees in one paragraph of wikitext."""

import html
import re
from itertools import count
from typing import Any

from dstrain.corpus.mono.numbers import HOLE, LEVEL, LOWERED, RAISED, SEAM, with_numbers_intact
from dstrain.corpus.mono.templates import SILENT_TEMPLATE, template_name, template_text

# Most links and templates are this simple, and a paragraph with nothing else needs no parser.
_SIMPLE_LINK = re.compile(r"\[\[(?:[^\[\]{}|:]++\|)?([^\[\]{}|:=]++)\]\]")
_SIMPLE_TEMPLATE = re.compile(r"\{\{(?<!\{\{\{)([^\[\]{}]++)\}\}")
_EXTERNAL_LINK = re.compile(r"\[(?:https?:|ftp:)?//[^\s\[\]]*+ *([^\[\]]*+)\]")
_EMPHASIS = re.compile("''(?:'''|')?")
_SWITCH = re.compile("__[A-Z]+__")
_LINE_BREAK_TAG = re.compile(r"</?(?:br|p|div|li|ul|ol|dd|dt|hr|center)\b[^<>]*>", re.IGNORECASE)
_INLINE_TAG = re.compile(
    r"</?(?:[biuq]|span|small|big|em|strong|font|code|tt|var|kbd|samp|abbr|cite|dfn"
    r"|ins|mark|ruby|rb|bdi|wbr|blockquote|poem|noinclude|onlyinclude|section|nowiki"
    r"|templatestyles)\b[^<>]*>",
    re.IGNORECASE,
)
_SHIFTING_TAG = re.compile(r"<(/|)su([bp])\b[^<>]*>", re.IGNORECASE)
_SHIFTS = {"p": RAISED, "b": LOWERED}
# Hidden, struck out, shifted or overlined text does not say what its characters do.
_MEANINGFUL_STYLE = re.compile(
    r"<\w+ [^<>]*(?:display: *none|visibility|vertical-align|position|overline|line-through)[^<>]*>"
)
_BREAK_INSIDE_NUMBER = re.compile(rf"\n(?<=\d\n)[\s{SEAM}]*+(?=\d)")
_ENTITY = re.compile(r"&#?\w{1,10};")
_HIDDEN_NAMESPACE = re.compile(
    "file|image|category|ファイル|画像|カテゴリ|文件|[档檔]案|[图圖][像片]|分[类類]"
    "|kategorie|catégorie|categor[ií]a|categorie|категория|분류",
    re.IGNORECASE,
)
_LANGUAGE_PREFIX = re.compile("(?!doi|mw|voy|wp)[a-z]{2,3}(?:-[a-z-]+)?|simple")
_MEDIA_FILE = re.compile(r"\.(?:jpe?g|png|svg|gif|tiff?|og[gv]|webm|pdf)$", re.IGNORECASE)
_ICON_SIZE = re.compile(r"\s*x?\d{1,2}px(?!.*thumb)")


def visible_text(wikitext: str, language: str) -> str:
    """Line breaks separate paragraphs, and HOLE marks words that cannot be recovered."""
    text = "".join(_SIMPLE_LINK.split(wikitext))
    if "//" in text:
        text = SEAM.join(_EXTERNAL_LINK.split(text))
    text = without_html_tags(_EMPHASIS.sub("", _SWITCH.sub("", text)))
    if "{{" in text:
        text = _SIMPLE_TEMPLATE.sub(lambda match: _simple_template(match[1], language), text)
    if "{{" in text or "[[" in text:
        import mwparserfromhell

        # Hiding the remaining `<` keeps the parser from backtracking over unclosed tags.
        code = mwparserfromhell.parse(text.replace("<", "&lt;"), skip_style_tags=True)
        text = _render(code, language)
    return with_numbers_intact(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text), language)


def without_html_tags(text: str) -> str:
    """Leaves the marks that `with_numbers_intact` resolves."""
    if "<" not in text:
        return text
    text = _SHIFTING_TAG.sub(lambda tag: LEVEL if tag[1] else _SHIFTS[tag[2].lower()], text)
    text = _INLINE_TAG.sub(SEAM, _MEANINGFUL_STYLE.sub(HOLE, text))
    return _BREAK_INSIDE_NUMBER.sub(HOLE, _LINE_BREAK_TAG.sub("\n", text))


def _simple_template(inside: str, language: str) -> str:
    name, *written = inside.split("|")
    if SILENT_TEMPLATE.fullmatch(template_name(name)):
        return SEAM
    arguments = {}
    positions = map(str, count(1))
    for argument in written:
        key, equals, value = argument.partition("=")
        arguments[key.strip() if equals else next(positions)] = value if equals else key
    # A bare `=` would turn the argument of an enclosing template into a named one.
    return template_text(name, arguments, language).replace("=", "&#61;")


def _render(code: Any, language: str) -> str:
    return "".join(_render_node(node, language) for node in code.nodes)


def _render_node(node: Any, language: str) -> str:
    match type(node).__name__:
        case "Text" | "HTMLEntity" | "ExternalLink":
            return str(node)
        case "Wikilink":
            return _render_link(node, language)
        case "Template":
            name = _render(node.name, language)
            if SILENT_TEMPLATE.fullmatch(template_name(name)):
                return SEAM
            arguments = {
                str(argument.name).strip(): _render(argument.value, language)
                for argument in node.params
            }
            return template_text(name, arguments, language)
        case "Tag" if node.wiki_markup:  # a list mark after a line break
            return ""
        case _:
            return HOLE


def _render_link(link: Any, language: str) -> str:
    target = _render(link.title, language).strip()
    prefix, colon, _ = target.partition(":")
    if colon and prefix:
        if _HIDDEN_NAMESPACE.fullmatch(prefix.strip()) or _MEDIA_FILE.search(target):
            # A picture as small as a letter stands for one.
            return HOLE if _ICON_SIZE.match(str(link.text)) else SEAM
        if not link.text and _LANGUAGE_PREFIX.fullmatch(prefix):
            return SEAM
    if link.text:
        return _render(link.text, language)
    return HOLE if target.startswith(":") and ":" in target[1:] else target.lstrip(":")
