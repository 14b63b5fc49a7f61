"""BLEU, chrF and RIBES, on words cut the way that the language or the user asks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from dstrain.corpus.lines import read_lines
from dstrain.errors import UserError
from dstrain.evaluation import bootstrap, wat
from dstrain.evaluation.ribes import sentence_ribes
from dstrain.evaluation.segmenter import segment
from dstrain.files import Paths, as_list
from dstrain.languages import base_language, check_language, is_unspaced

_BY_LANGUAGE = {"ja": "ja-mecab", "zh": "zh"} | dict.fromkeys(["th", "lo", "km", "my"], "char")
# The others that sacrebleu knows would download a model.
TOKENIZERS = ("13a", "ja-mecab", "zh", "char", "intl", "none")

logging.getLogger("sacrebleu").setLevel(logging.ERROR)


def bleu_metric(language: str, tokenizer: str | None = None) -> BLEU:
    # Left to itself, sacrebleu takes 13a for `ja-JP`, which scores a perfect sentence 0.
    return BLEU(tokenize=tokenizer or _BY_LANGUAGE.get(base_language(language), "13a"), force=True)


def corpus_bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
    assert len(hypotheses) == len(references), "sacrebleu would silently truncate"
    return float(bleu_metric(language).corpus_score(hypotheses, [references]).score)


@dataclass(frozen=True)
class Scorer:
    language: str
    tokenizer: str | None = None
    segmenter: str | None = None
    wat: bool = False

    def __post_init__(self) -> None:
        check_language(self.language)
        if self.tokenizer and self.segmenter:
            raise UserError("--segmenter takes the place of --tokenizer. Give one of them.")
        if self.tokenizer not in (None, *TOKENIZERS):
            raise UserError(f"Choose --tokenizer from: {', '.join(TOKENIZERS)}.")
        if self.wat:
            wat.check_language(self.language)

    def score(
        self, systems: Sequence[Sequence[str]], references: Sequence[str]
    ) -> tuple[list[dict[str, Any]], list[np.ndarray]]:
        """Each system's scores, and its BLEU counts by sentence."""
        tokenizing = bleu_metric(self.language, "none" if self.segmenter else self.tokenizer)
        name = self.segmenter or tokenizing.tokenizer_signature
        suffix = "|norm:wat" * self.wat
        # WAT's multi-bleu.perl does not smooth.
        bleu = BLEU(tokenize="none", force=True, smooth_method="none" if self.wat else "exp")
        chrf, results, tables = CHRF(), [], []
        references, reference_words = self._normalised_and_cut(references, tokenizing)
        for lines in systems:
            lines, words = self._normalised_and_cut(lines, tokenizing)
            pairs = list(zip(words, reference_words, strict=True))
            each = [bleu.sentence_score(ours, [theirs]) for ours, theirs in pairs]
            table = np.array([[*one.counts, *one.totals, one.sys_len, one.ref_len] for one in each])
            sums = table.sum(0).tolist()
            ribes = [
                sentence_ribes(ours.split(), theirs.split()) for ours, theirs in pairs if theirs
            ]
            tables.append(table)
            results.append(
                {
                    "bleu": bleu.compute_bleu(
                        sums[:4], sums[4:8], sums[8], sums[9], bleu.smooth_method
                    ).score,
                    "chrf": chrf.corpus_score(lines, [references]).score,
                    "ribes": fmean(ribes or [0.0]),
                    "segmenter": name,
                    "signature": str(bleu.get_signature()).replace("tok:none", f"tok:{name}")
                    + suffix,
                    "chrf_signature": f"{chrf.get_signature()}{suffix}",
                }
            )
        resampled = bootstrap.resampled_bleu([[table] for table in tables], not self.wat)
        for number, (result, scores) in enumerate(zip(results, resampled, strict=True)):
            result["bleu_low"], result["bleu_high"] = bootstrap.interval(scores)
            if number:
                result["p_value"] = bootstrap.p_value(scores, resampled[0])
        return results, tables

    def _normalised_and_cut(
        self, lines: Sequence[str], tokenizing: BLEU
    ) -> tuple[Sequence[str], list[str]]:
        if self.wat:
            lines = [wat.before_segmenting(line, self.language) for line in lines]
        cut = segment(self.segmenter, lines) if self.segmenter else lines
        words = [" ".join(tokenizing.tokenizer(line.rstrip()).split()) for line in cut]
        if self.wat:
            words = [wat.after_segmenting(line, self.language) for line in words]
        return lines, words


def score(
    hypotheses: Paths,
    *,
    ref: str | Path,
    lang: str,
    tokenizer: str | None = None,
    segmenter: str | None = None,
    wat: bool = False,
) -> list[dict[str, Any]]:
    """Scores of each hypothesis file; from the second on, with a p-value against the first."""
    scorer, paths = Scorer(lang, tokenizer, segmenter, wat), as_list(hypotheses)
    if not paths:
        raise UserError("Name at least one file of translations.")
    references = _read_references(Path(ref), lang, tokenizer or segmenter)
    systems = [_read_hypotheses(Path(path), references, ref) for path in paths]
    results, _ = scorer.score(systems, references)
    return [{"file": str(path)} | result for path, result in zip(paths, results, strict=True)]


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


def _read_hypotheses(path: Path, references: list[str], reference: str | Path) -> list[str]:
    count = len(references)
    lines = _without_blank_end(list(read_lines(path)), count)
    if len(lines) != count:
        raise UserError(
            f"{path} has {len(lines)} lines but {reference} has {count}. "
            "Each reference needs one translation."
        )
    for number, (line, wanted) in enumerate(zip(lines, references, strict=True), 1):
        if line.strip() and not wanted.strip():
            raise UserError(
                f"{reference}, line {number}: the reference is empty, but {path} has a "
                "translation there. Fill it in, or remove that line from every file."
            )
    return lines


def _without_blank_end(lines: list[str], at_least: int) -> list[str]:
    while len(lines) > at_least and not lines[-1].strip():
        lines.pop()
    return lines
