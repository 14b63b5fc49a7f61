"""Articles that another program has turned into text, and the debris that it left."""

import html
import re

from dstrain.corpus.mono.back_matter import is_back_matter, is_citation
from dstrain.corpus.mono.chinese import resolve_converter_markup
from dstrain.corpus.mono.inline import without_html_tags
from dstrain.corpus.mono.numbers import HOLE, SEAM, with_numbers_intact

_MAX_LINK_BYTES, _MAX_CITATION_CHARACTERS = 80, 300
_PLACEHOLDER = re.compile(r"(?:formula|codice)_\d+")
_EDITORIAL_TAG = re.compile(
    r"\[(?:\d+|(?:注釈?|註|注释|note) ?\d+|要[^\[\]]{1,12}|[^\[\]]{0,24} needed|[^\[\]]{1,12}[?？]"
    r"|[来來]源[请請]求)\]"
)


def rendered_paragraphs(text: str, language: str, traditional: bool) -> list[str]:
    if language == "zh":
        text = resolve_converter_markup(text, traditional)
    # WikiExtractor escapes text whose entities it has not always decoded.
    text = without_html_tags(html.unescape(html.unescape(text)))
    text = with_numbers_intact(_EDITORIAL_TAG.sub(SEAM, _PLACEHOLDER.sub(HOLE, text)), language)
    paragraphs: list[str] = []
    read = 0
    for line in text.split("\n"):
        read += len(line) + 1
        # Early in an article, a heading such as "Sources" is a topic like any other.
        if read > len(text) / 2 and is_back_matter(line.removeprefix("Section::::").rstrip(". ")):
            break
        if not line.startswith(("Section::::", "Category:")):
            paragraphs.append(line.removeprefix("BULLET::::-"))
    # Lists have lost their marks here, so only the article's end is judged by its shape.
    end = len(paragraphs)
    for at in reversed(range(1, end)):
        line = paragraphs[at].strip()
        if len(line) < _MAX_CITATION_CHARACTERS and is_citation(line):
            end = at
        elif len(line.encode(errors="replace")) > _MAX_LINK_BYTES:
            break
    return paragraphs[:end]
