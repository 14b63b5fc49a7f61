"""The ASPEC-JC and ASPEC-JE folders, as JST distributes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.languages import base_language
from dstrain.corpus.checks import Pair
from dstrain.corpus.lines import read_lines
from dstrain.corpus.pairs import PairReader, only_one, plain_or_compressed

_CORPORA = {frozenset({"ja", "zh"}): "ASPEC-JC", frozenset({"ja", "en"}): "ASPEC-JE"}
_TRAIN_FILES = {"ASPEC-JC": [["train"]], "ASPEC-JE": [[f"train-{n}", f"train{n}"] for n in "123"]}


@dataclass(frozen=True)
class AspecFiles:
    files: list[Path]
    corpus: str
    field_count: int
    japanese_is_source: bool
    limit: int | None = None

    def pairs(self) -> Iterator[tuple[int, Pair]]:
        count = 0
        for path in self.files:
            for number, line in enumerate(read_lines(path), 1):
                if count == self.limit:
                    return
                if not line.strip():
                    continue
                # An editor may have trimmed the space before an empty last field.
                fields = (line + " " if line.endswith(" |||") else line).split(" ||| ")
                if len(fields) != self.field_count:
                    raise UserError(
                        f"{path}, line {number}: {len(fields)} fields separated by ' ||| ', but "
                        f"this file of {self.corpus} has {self.field_count}. Repair the line, "
                        "or check --src and --tgt."
                    )
                japanese, other = fields[-2:]
                yield number, (japanese, other) if self.japanese_is_source else (other, japanese)
                count += 1


def open_aspec(
    folder: Path, languages: tuple[str, str], train_pairs: int | None = None
) -> dict[str, list[PairReader]]:
    """The splits found in `folder`. `train_pairs` keeps that many from the top."""
    source, target = map(base_language, languages)
    corpus = _CORPORA.get(frozenset({source, target}))
    if corpus is None:
        raise UserError(f"ASPEC has ja-zh and ja-en, not {source}-{target}. Check --src and --tgt.")
    root = folder / corpus if (folder / corpus).is_dir() else folder

    def find(split: str, spellings: list[str]) -> Path | None:
        names = (root / split / f"{spelling}.txt" for spelling in spellings)
        return only_one(path for name in names for path in plain_or_compressed(name))

    def require(split: str, spellings: list[str]) -> Path:
        if path := find(split, spellings):
            return path
        raise UserError(
            f"{root / split / spellings[0]}.txt does not exist. For {source}-{target}, give "
            f"--aspec the {corpus} folder as distributed."
        )

    field_count = 3 if corpus == "ASPEC-JC" else 4
    score_fields = int(corpus == "ASPEC-JE")
    train_files = [require("train", spellings) for spellings in _TRAIN_FILES[corpus]]
    train = AspecFiles(train_files, corpus, field_count + score_fields, source == "ja", train_pairs)
    splits = {"train": train}
    for split in ("dev", "devtest", "test"):
        if path := (require if split == "dev" else find)(split, [split]):
            splits[split] = AspecFiles([path], corpus, field_count, source == "ja")
    return {name: [PairReader(each.files, languages, each.pairs)] for name, each in splits.items()}
