"""BLEU, chrF and RIBES, on words cut the way that the language or the user asks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.languages import check_language, find_language
from dstrain.corpus.normalising import composed
from dstrain.evaluation import bootstrap, wat
from dstrain.evaluation.inputs import read_hypotheses, read_references
from dstrain.evaluation.ribes import sentence_ribes
from dstrain.evaluation.segmenter import segment

# The others that sacrebleu knows would download a model.
TOKENIZERS = ("13a", "ja-mecab", "zh", "char", "intl", "none")

logging.getLogger("sacrebleu").setLevel(logging.ERROR)


def bleu_metric(language: str, tokenizer: str | None = None) -> BLEU:
    # Left to itself, sacrebleu takes 13a for `ja-JP`, which scores a perfect sentence 0.
    return BLEU(tokenize=tokenizer or find_language(language).bleu_tokenizer, force=True)


def corpus_bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
    assert len(hypotheses) == len(references), "sacrebleu would silently truncate"
    ours, theirs = list(map(composed, hypotheses)), list(map(composed, references))
    return float(bleu_metric(language).corpus_score(ours, [theirs]).score)


def corpus_chrf(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    ours, theirs = list(map(composed, hypotheses)), list(map(composed, references))
    return float(CHRF().corpus_score(ours, [theirs]).score)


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
        if self.wat and find_language(self.language).code not in ("ja", "zh", "en"):
            raise UserError(f"--wat is defined for ja, zh and en, not {self.language}. Remove it.")

    def score(
        self, systems: Sequence[Sequence[str]], *references: Sequence[str]
    ) -> tuple[list[dict[str, Any]], list[np.ndarray]]:
        """Each system's scores, and its BLEU counts by sentence."""
        tokenizing = bleu_metric(self.language, "none" if self.segmenter else self.tokenizer)
        name = self.segmenter or tokenizing.tokenizer_signature
        # WAT's multi-bleu.perl does not smooth.
        bleu = BLEU(tokenize="none", force=True, smooth_method="none" if self.wat else "exp")
        chrf, results, tables = CHRF(), [], []
        texts, cut = zip(
            *(self._normalised_and_cut(x, tokenizing) for x in references), strict=True
        )
        # A blank is a missing reference. Counted as one, its length would waive brevity's penalty.
        wanted = [list(filter(None, words)) or [""] for words in zip(*cut, strict=True)]
        is_ragged = any(len(words) < len(references) for words in wanted if any(words))
        count = "var" if is_ragged else len(references)

        def signed(metric: BLEU | CHRF) -> str:
            settings = str(metric.get_signature()).partition("|")[2]
            return f"nrefs:{count}|{settings}" + "|norm:wat" * self.wat

        for lines in systems:
            lines, words = self._normalised_and_cut(lines, tokenizing)
            pairs = list(zip(words, wanted, strict=True))
            each = [bleu.sentence_score(ours, theirs) for ours, theirs in pairs]
            table = np.array([[*one.counts, *one.totals, one.sys_len, one.ref_len] for one in each])
            sums = table.sum(0).tolist()
            ribes = [
                max(sentence_ribes(ours.split(), one.split()) for one in theirs)
                for ours, theirs in pairs
                if any(theirs)
            ]
            tables.append(table)
            results.append(
                {
                    "bleu": bleu.compute_bleu(
                        sums[:4], sums[4:8], sums[8], sums[9], bleu.smooth_method
                    ).score,
                    "chrf": chrf.corpus_score(lines, texts).score,
                    "ribes": fmean(ribes or [0.0]),
                    "segmenter": name,
                    "signature": signed(bleu).replace("tok:none", f"tok:{name}"),
                    "chrf_signature": signed(chrf),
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
        lines = list(map(composed, lines))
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
    ref: Paths,
    lang: str,
    tokenizer: str | None = None,
    segmenter: str | None = None,
    wat: bool = False,
) -> list[dict[str, Any]]:
    """Each file's scores against all of `ref`; from the second, a p-value against the first."""
    scorer, paths = Scorer(lang, tokenizer, segmenter, wat), as_list(hypotheses)
    if not paths:
        raise UserError("Name at least one file of translations.")
    if not (reference_paths := list(map(Path, as_list(ref)))):
        raise UserError("Give --ref at least one file of references.")
    # Once the user has chosen how to cut words, the language decides nothing but for --wat.
    references = read_references(
        reference_paths, lang if wat or not (tokenizer or segmenter) else None
    )
    systems = [read_hypotheses(Path(path), references, reference_paths[0]) for path in paths]
    results, _ = scorer.score(systems, *references)
    return [{"file": str(path)} | result for path, result in zip(paths, results, strict=True)]
