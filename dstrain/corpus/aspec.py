"""The ASPEC-JC and ASPEC-JE folders, as JST distributes them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.languages import base_language
from dstrain.corpus.checks import Pair
from dstrain.corpus.lines import read_lines
from dstrain.corpus.pairs import PairReader, find_text

_CORPORA = {frozenset({"ja", "zh"}): "ASPEC-JC", frozenset({"ja", "en"}): "ASPEC-JE"}
_TRAIN_FILES = {"ASPEC-JC": [["train"]], "ASPEC-JE": [[f"train-{n}", f"train{n}"] for n in "123"]}


def _pairs(files: list[Path], corpus: str, width: int, source: str) -> Iterator[tuple[int, Pair]]:
    for path in files:
        for number, line in enumerate(read_lines(path), 1):
            if not line.strip():
                continue
            # An editor may have trimmed the space before an empty last field.
            fields = (line + " " if line.endswith(" |||") else line).split(" ||| ")
            if len(fields) != width:
                raise UserError(
                    f"{path}, line {number}: {len(fields)} fields separated by ' ||| ', but this "
                    f"file of {corpus} has {width}. Repair the line, or check --src and --tgt."
                )
            japanese, other = fields[-2:]
            yield number, (japanese, other) if source == "ja" else (other, japanese)


def open_aspec(
    folder: Path, languages: tuple[str, str], train_pairs: int | None = None
) -> dict[str, list[PairReader]]:
    """The splits found in `folder`. `train_pairs` keeps that many from the top."""
    source, target = map(base_language, languages)
    corpus = _CORPORA.get(frozenset({source, target}))
    if corpus is None:
        raise UserError(f"ASPEC has ja-zh and ja-en, not {source}-{target}. Check --src and --tgt.")
    root = folder / corpus if (folder / corpus).is_dir() else folder

    def reader(split: str, names: list[list[str]], limit: int | None = None) -> PairReader:
        files = []
        for spellings in names:
            if not (path := find_text(*(root / split / f"{name}.txt" for name in spellings))):
                raise UserError(
                    f"{root / split / spellings[0]}.txt does not exist. For {source}-{target}, "
                    f"give --aspec the {corpus} folder as distributed."
                )
            files.append(path)
        # JE's training files start with a score.
        width = 3 if corpus == "ASPEC-JC" else 4 + (split == "train")
        return PairReader(
            files, languages, lambda: islice(_pairs(files, corpus, width, source), limit)
        )

    splits = {"train": [reader("train", _TRAIN_FILES[corpus], train_pairs)]}
    for split in ("dev", "devtest", "test"):
        if split == "dev" or find_text(root / split / f"{split}.txt"):
            splits[split] = [reader(split, [[split]])]
    return splits
