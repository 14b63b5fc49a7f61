"""Turns one batch of any format into sentences."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from dstrain.base.errors import UserError
from dstrain.corpus.lines import parsed_json
from dstrain.corpus.mono.batches import (
    Batch,
    ExtractionCounts,
    Format,
    check_declared_language,
    language_of_url,
)
from dstrain.corpus.mono.chinese import in_script, with_quotes_of_script
from dstrain.corpus.mono.cleaning import is_clean, tidy
from dstrain.corpus.mono.rendered import rendered_paragraphs
from dstrain.corpus.mono.wikitext import UnreadablePage, wikitext_paragraphs
from dstrain.corpus.mono.xml_dump import article_wikitext
from dstrain.corpus.normalising import composed, composed_lines
from dstrain.corpus.splitting import sentence_ends

_MAX_PAGE_CHARACTERS = 1_000_000
_REDIRECT = re.compile(r"\s*[#＃](?:redirect|転送|リダイレクト|重定向)", re.IGNORECASE)


def sentences_of_batch(
    batch: Batch, traditional: bool = False
) -> tuple[list[str], ExtractionCounts]:
    counts = ExtractionCounts(skipped_pages=batch.records.count(b""))
    if batch.format is Format.PLAIN:
        sentences = [line for line in composed_lines([*map(str, batch.records)]) if line.strip()]
    else:
        sentences = list(_article_sentences(batch, traditional, counts))
    if batch.language == "zh":
        sentences = [in_script(sentence, traditional) for sentence in sentences]
    counts.sentences = len(sentences)
    return sentences, counts


def _article_sentences(batch: Batch, traditional: bool, counts: ExtractionCounts) -> Iterator[str]:
    language = batch.language
    for text, is_wikitext in _pages(batch):
        # WikiExtractor writes a redirect as an empty document.
        if text is None or _REDIRECT.match(text) or not (is_wikitext or text.strip()):
            counts.other_pages += 1
            continue
        try:
            if len(text) > _MAX_PAGE_CHARACTERS:
                raise UnreadablePage
            read = wikitext_paragraphs if is_wikitext else rendered_paragraphs
            # MediaWiki stores composed text, so a page's start shows if that was undone.
            if not is_wikitext or composed(text[:2000]) != text[:2000]:
                text = composed(text)
            paragraphs = read(text, language, traditional)
        except UnreadablePage:
            counts.skipped_pages += 1
            continue
        found = [each for paragraph in paragraphs for each in _sentences(paragraph, language)]
        clean = [sentence for sentence in found if is_clean(sentence, language)]
        counts.articles += 1
        counts.articles_without_sentences += not clean
        counts.unclean_sentences += len(found) - len(clean)
        for sentence in clean:
            yield with_quotes_of_script(sentence, traditional) if language == "zh" else sentence


def _sentences(paragraph: str, language: str) -> list[str]:
    """Text after the last full stop is no sentence."""
    prose = tidy(paragraph, language)
    spans = pairwise([0, *sentence_ends(prose, language)])
    return [prose[start:end].strip() for start, end in spans]


def _pages(batch: Batch) -> Iterator[tuple[str | None, bool]]:
    """Each page's text (None if it is no article), and whether that is wikitext."""
    for number, record in enumerate(batch.records, batch.first_record):
        if isinstance(record, bytes):
            if record:
                yield article_wikitext(batch.path, record), True
        elif batch.format is not Format.JSON_LINES:
            yield record, False
        elif record.strip():
            if not isinstance(document := parsed_json(record), dict):
                raise UserError(
                    f"{batch.path}, line {number}: not a whole JSON object, so the file is cut "
                    "short or damaged. Copy or download it again."
                )
            if "index" not in document or "text" in document:
                yield _json_page(batch, number, document)


def _json_page(batch: Batch, number: int, document: dict[str, Any]) -> tuple[str | None, bool]:
    is_cirrus = "namespace" in document
    declared = document.get("language") if is_cirrus else language_of_url(str(document.get("url")))
    check_declared_language(batch.path, declared, batch.language)
    if is_cirrus and document["namespace"] not in (0, "0"):
        return None, False
    # CirrusSearch's `text` runs lists and paragraphs together; its wikitext does not.
    if isinstance(source := document.get("source_text"), str) and source:
        return source, True
    text = document.get("text")
    if is_cirrus:
        # Its footnotes follow this mark.
        return (text.partition(" ^ ")[0] if isinstance(text, str) else None), False
    if not isinstance(text, str):
        raise UserError(
            f"{batch.path}, line {number}: no 'text' string. Put each article in a 'text' field."
        )
    return text.removeprefix(f"{document.get('title')}\n"), False
