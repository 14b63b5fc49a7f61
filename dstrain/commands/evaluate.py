"""`dstrain evaluate`: translate and score a corpus's held-out splits, and record it all."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.base.files import Paths, as_list, digest, lock, remove, staged
from dstrain.base.languages import Direction
from dstrain.base.messages import log
from dstrain.commands.tuning import tune_search
from dstrain.data.prepared import PreparedCorpus
from dstrain.decoding.glossary import Glossary
from dstrain.decoding.options import SearchOptions
from dstrain.decoding.translator import Translator
from dstrain.evaluation.scores import Scorer
from dstrain.model.stored import find_model_folder, read_provenance, weights_checksum
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import EvaluationRecord, Provenance, RunRecord
from dstrain.runtime.devices import device_name, keep_freed_memory
from dstrain.tracking.address import jobs_write_to_mlflow
from dstrain.tracking.mirror import Mirror
from dstrain.tracking.sender import Sender

_KINDS_OF_FILE = ("source.txt", "reference.txt", "output.txt", "counts.npy")


def evaluate(
    run: Paths,
    *,
    data: str | Path,
    src: str | None = None,
    tgt: str | None = None,
    split: str | Sequence[str] | None = None,
    name: str | None = None,
    rerank: str | Path | None = None,
    terms: str | Path | Mapping[str, str] | None = None,
    tune: bool = False,
    device: str | None = None,
    precision: str = "fp32",
    tokenizer: str | None = None,
    segmenter: str | None = None,
    wat: bool = False,
    send_text: bool = False,
    **search_options: Any,
) -> dict[str, Any]:
    """Returns the record, which is kept with the first run. Also takes `SearchOptions`.

    The direction is the corpus's own, unless the model lacks it or `src` or `tgt` says otherwise.
    """
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UserError("--name may hold up to 100 letters, digits, dots and dashes.")
    paths, corpus = as_list(run), PreparedCorpus(data)
    translator = Translator.load(paths, device, precision=precision, rerank=rerank)
    splits = _chosen_splits(corpus, list(map(str, as_list(split))))
    languages = corpus.split(splits[0]).languages
    direction, of_model = translator.directions.choose_for(corpus.location, languages, src, tgt)
    translator = translator.toward(*of_model)
    translator.glossary = None if terms is None else Glossary.of(terms, direction)
    search = translator.options(**search_options)
    scorer = Scorer(direction.target, tokenizer, segmenter, wat)
    pairs = {each: _in_direction(corpus, each, direction) for each in splits}
    # A segmenter that fails should do so before the translating.
    scorer.score([pairs[splits[0]][1][:1]], pairs[splits[0]][1][:1])

    folders = [find_model_folder(Path(path)) for path in paths]
    keep_freed_memory()
    if tune:
        if len(folders) > 1 or rerank:
            raise UserError("--tune stores its choice with one model. Give one, and no --rerank.")
        (dev,) = _chosen_splits(corpus, ["dev"])
        sides = _in_direction(corpus, dev, direction)
        search = tune_search(translator, folders[0], scorer, sides, search_options)
    glossary = {"terms": translator.glossary.fingerprint} if translator.glossary else {}
    is_in_run = folders[0].name == "model" and RunRecord.read(folders[0].parent)
    home = RunFolder(folders[0].parent if is_in_run else folders[0])
    # All that decides the scores. Its digest names the folder.
    basis: dict[str, Any] = {
        "model": {
            "step": (read_provenance(folders[0]) or Provenance()).step,
            "weights": [weights_checksum(folder) for folder in folders],
            "reranker": rerank and weights_checksum(find_model_folder(Path(rerank))),
        },
        "search": search.describe() | {"precision": precision} | glossary,
        "scoring": asdict(scorer),
        "test_sets": {each: digest(pairs[each]) for each in splits},
    }
    folder = home.evaluations / (name or digest(basis))
    _refuse_foreign(folder)
    home.evaluations.mkdir(exist_ok=True)
    with lock(home.evaluations / f".{folder.name}.lock"), staged(folder) as staging:
        staging.mkdir()
        scores: dict[str, Any] = {
            each: _evaluate_split(translator, search, scorer, pairs[each], staging / each)
            | {"also_in_train": corpus.overlap(each), "direction": str(direction)}
            for each in splits
        }
        basis |= {"data": corpus.location, "device": device_name(translator.device)}
        record = EvaluationRecord(**basis, splits=scores, sends_text=send_text, time=time.time())
        record.write(staging)
        remove(folder)
    log.info("The translations and scores are in %s.", folder)
    if is_in_run and home.is_tracked() and jobs_write_to_mlflow():
        Mirror(Sender(home).send).close()
    return record.as_dict()


def _refuse_foreign(folder: Path) -> None:
    """An evaluation replaces the whole of an earlier one's folder."""
    splits = earlier.splits if (earlier := EvaluationRecord.read(folder)) else {}
    ours = {EvaluationRecord.file_name, *(f"{x}.{kind}" for x in splits for kind in _KINDS_OF_FILE)}
    if folder.exists() and (foreign := set(os.listdir(folder)) - ours):
        raise UserError(
            f"{folder} holds {min(foreign)}, which dstrain did not write. Move it, or give "
            "another --name."
        )


def _chosen_splits(corpus: PreparedCorpus, asked: list[str]) -> list[str]:
    held_out = corpus.manifest.held_out
    if not held_out:
        raise UserError(f"{corpus.location} has no dev or test pairs. Prepare it with --dev.")
    tests = corpus.manifest.test_sets
    choices = {"test": list(tests.values())} if tests else {}
    choices |= {name: [tests[name]] for name in tests} | {split: [split] for split in held_out}
    if unknown := [name for name in asked if name not in choices]:
        hint = nearest_name_hint(unknown[0], choices)
        raise UserError(f"{corpus.location} has no dev or test split {unknown[0]!r}. {hint}")
    return list(dict.fromkeys(split for name in asked for split in choices[name])) or held_out


def _in_direction(corpus: PreparedCorpus, split: str, direction: Direction) -> list[list[str]]:
    sides = zip(corpus.split(split).languages, zip(*corpus.lines(split), strict=True), strict=True)
    by_language = dict(sides)
    return [list(by_language[language]) for language in direction]


def _evaluate_split(
    translator: Translator,
    search: SearchOptions,
    scorer: Scorer,
    sides: list[list[str]],
    prefix: Path,
) -> dict[str, Any]:
    sources, references = sides
    start = time.perf_counter()
    outputs = translator.translate(sources, **asdict(search))
    seconds = time.perf_counter() - start
    for kind, lines in (("source", sources), ("reference", references), ("output", outputs)):
        Path(f"{prefix}.{kind}.txt").write_text("".join(f"{x}\n" for x in lines), "utf-8")
    (scores,), (counts,) = scorer.score([outputs], references)
    np.save(f"{prefix}.counts.npy", counts)
    speed = {"decoding_seconds": seconds, "sentences_per_second": len(sources) / seconds}
    return scores | {"sentences": len(sources)} | speed
