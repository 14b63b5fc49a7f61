"""BLEU and chrF through sacrebleu, with the tokeniser that the language needs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from dstrain.corpus.lines import read_lines
from dstrain.errors import UserError
from dstrain.languages import base_language, check_language, is_unspaced

_BY_LANGUAGE = {"ja": "ja-mecab", "zh": "zh"} | dict.fromkeys(["th", "lo", "km", "my"], "char")

logging.getLogger("sacrebleu").setLevel(logging.ERROR)


def bleu_metric(language: str, tokenizer: str | None = None) -> BLEU:
    # Left to itself, sacrebleu takes 13a for `ja-JP`, which scores a perfect sentence 0.
    return BLEU(tokenize=tokenizer or _BY_LANGUAGE.get(base_language(language), "13a"), force=True)


def corpus_bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
    assert len(hypotheses) == len(references), "sacrebleu would silently truncate"
    return float(bleu_metric(language).corpus_score(hypotheses, [references]).score)


def score(
    hypotheses: Sequence[str | Path] | str | Path,
    *,
    ref: str | Path,
    lang: str,
    tokenizer: str | None = None,
) -> list[dict[str, Any]]:
    """Scores of each hypothesis file; from the second on, with a p-value against the first."""
    check_language(lang)
    paths = [hypotheses] if isinstance(hypotheses, str | Path) else hypotheses
    references = _read_references(Path(ref), lang, tokenizer)
    systems = [_read_hypotheses(Path(path), len(references), ref) for path in paths]
    bleu, chrf = bleu_metric(lang, tokenizer), CHRF()
    results = [
        {
            "file": str(path),
            "bleu": bleu.corpus_score(lines, [references]).score,
            "chrf": chrf.corpus_score(lines, [references]).score,
            "signature": str(bleu.get_signature()),
            "chrf_signature": str(chrf.get_signature()),
        }
        for path, lines in zip(paths, systems, strict=True)
    ]
    if len(systems) > 1:
        named: list[tuple[str, Sequence[str]]] = [
            (str(number), lines) for number, lines in enumerate(systems)
        ]
        tested: Any = PairedTest(named, {"BLEU": bleu}, [references], test_type="bs")()[1]
        for result, test in zip(results[1:], tested["BLEU"][1:], strict=True):
            # With no difference at all, sacrebleu reports its smallest p-value.
            result["p_value"] = 1.0 if result["bleu"] == results[0]["bleu"] else test.p_value
    return results


def _read_references(path: Path, language: str, tokenizer: str | None) -> list[str]:
    lines = _without_blank_end(list(read_lines(path)), 0)
    if not lines:
        raise UserError(f"{path} holds no text. Give --ref the reference translations.")
    text = "".join(lines)
    is_cjk = sum("\u3040" <= char <= "\u9fff" for char in text) > len(text) / 2
    if is_cjk and not is_unspaced(language) and tokenizer is None:
        raise UserError(
            f"{path} is Japanese or Chinese, but --lang is {language}. "
            "Give the language of the translations, or a --tokenizer."
        )
    return lines


def _read_hypotheses(path: Path, count: int, reference: str | Path) -> list[str]:
    lines = _without_blank_end(list(read_lines(path)), count)
    if len(lines) != count:
        raise UserError(
            f"{path} has {len(lines)} lines but {reference} has {count}. "
            "Each reference needs one translation."
        )
    return lines


def _without_blank_end(lines: list[str], at_least: int) -> list[str]:
    while len(lines) > at_least and not lines[-1].strip():
        lines.pop()
    return lines
