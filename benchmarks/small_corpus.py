"""For the benchmarks that train on a small part of a corpus."""

import random
from pathlib import Path

import dstrain
from benchmarks.common import side_file
from dstrain.corpus.lines import read_lines


def sampled(corpus: Path, languages: list[str], count: int, folder: Path) -> dict:
    """`prepare`'s keywords for `count` random training pairs, and the whole dev and test sets."""
    folder.mkdir(parents=True, exist_ok=True)
    for language in languages:
        lines = list(read_lines(side_file(corpus, "train", language)))
        chosen = random.Random(1).sample(lines, count)
        (folder / f"train.{language}").write_text("".join(f"{each}\n" for each in chosen), "utf-8")
    splits = {"train": folder / "train", "dev": corpus / "dev", "test": corpus / "test"}
    return splits | dict(zip(("src", "tgt"), languages, strict=True))


def bleu(run: Path, data: Path) -> str:
    splits = dstrain.evaluate(run, data=data)["splits"]
    return f"{splits['dev']['bleu']:.1f} | {splits['test']['bleu']:.1f}"
