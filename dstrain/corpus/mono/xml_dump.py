"""MediaWiki's XML export, cut into pages by the reader and parsed by the workers."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from dstrain.base.errors import UserError

MAX_PAGE_BYTES = 16 << 20

# Page text is escaped, so these bytes occur only as real tags.
_PAGE_START, _PAGE_END = b"<page>", b"</page>"
_TITLE = re.compile(rb"<title>([^<]*)")


def pages(path: Path, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A page that is too large to hold comes out empty."""
    unfinished = b""
    for block in blocks:
        *finished, unfinished = (unfinished + block).split(_PAGE_END)
        for page in finished:
            start = page.find(_PAGE_START)
            yield b"" if start < 0 else page[start:] + _PAGE_END
        if len(unfinished) > MAX_PAGE_BYTES:
            unfinished = unfinished[-len(_PAGE_END) :]
    if _PAGE_START in unfinished or not unfinished.rstrip().endswith(b"</mediawiki>"):
        raise UserError(f"{path} is cut short: </mediawiki> is missing. Copy or download it again.")


def article_wikitext(path: Path, page: bytes) -> str | None:
    """The newest revision's text, or None if the page is not an article."""
    try:
        element = ElementTree.fromstring(page)
    except ElementTree.ParseError as error:
        title = match[1].decode(errors="replace") if (match := _TITLE.search(page)) else ""
        raise UserError(
            f"{path}, page '{title}': damaged XML ({error} of the page). Copy or download it again."
        ) from error
    if element.findtext("ns", "0").strip() != "0" or element.find("redirect") is not None:
        return None
    revisions = element.findall("revision/text")
    return (revisions[-1].text or "") if revisions else ""
