"""The pieces of a public model's tokeniser, and the row of its table that each one has."""

import base64
import re
from dataclasses import replace
from typing import Any, NamedTuple

from dstrain.base.errors import UserError
from dstrain.data.pieces import Kind, Normaliser, Piece, PieceTable, SpecialPieces
from dstrain.data.sentencepiece import SPACE_MARK
from dstrain.interop.hub import Repository

FAST_TOKENIZER, SPM, ID_MAP = "tokenizer.json", "sentencepiece.bpe.model", "vocab.json"
TOKENIZER_CONFIG, TARGET_ID_MAP = "tokenizer_config.json", "target_vocab.json"
# The pieces that stand for languages.
MARIAN_TAG, M2M_TAG = re.compile(">>(.+)<<"), re.compile("__[a-z]{2,3}__")
NLLB_TAG = re.compile("[a-z]{3}_[A-Z][a-z]{3}")
_BYTE = re.compile("<0x[0-9A-F]{2}>")


class ForeignVocabulary(NamedTuple):
    """`tags` name languages. They have rows, but are not yet in the table."""

    table: PieceTable
    rows: dict[str, int]
    tags: tuple[str, ...] = ()

    def with_tags(self, tags: list[str]) -> "ForeignVocabulary":
        pieces = [piece for piece in self.table.pieces if piece.text not in tags]
        return ForeignVocabulary(replace(self.table, pieces=pieces), self.rows, tuple(tags))


def fairseq_vocabulary(repository: Repository, special: SpecialPieces) -> ForeignVocabulary:
    """XLM-R's or NLLB's."""
    if repository.find(FAST_TOKENIZER):
        try:
            return _from_fast_tokenizer(repository, special)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise repository.damaged(FAST_TOKENIZER) from error
    if not repository.find(SPM):
        raise UserError(
            f"{repository.name} has neither {FAST_TOKENIZER} nor {SPM}. Give a whole model, "
            "with a SentencePiece tokeniser."
        )
    table = _read_spm(repository, SPM)
    ordinary = [piece.text for piece in table.pieces[3:]]
    texts = ["<s>", "<pad>", "</s>", "<unk>", *ordinary, special.mask]
    return _in_row_order(table, {text: row for row, text in enumerate(texts)}, special)


def mapped_vocabulary(
    repository: Repository, spm: str, id_map: str, special: SpecialPieces
) -> ForeignVocabulary:
    """Marian's or M2M-100's: SentencePiece splits the text, and a JSON file numbers the pieces."""
    rows = repository.json(id_map)
    if not all(isinstance(row, int) for row in rows.values()):
        raise repository.damaged(id_map)
    return _in_row_order(_read_spm(repository, spm), rows, special)


def _read_spm(repository: Repository, file: str) -> PieceTable:
    return PieceTable.parse(repository.path(file).read_bytes(), f"{file} of {repository.name}")


def _in_row_order(
    table: PieceTable, rows: dict[str, int], special: SpecialPieces
) -> ForeignVocabulary:
    """A row that SentencePiece does not know can still be output, and a piece without one goes."""
    known = {text: Piece(text, kind=Kind.CONTROL) for text in special}
    known |= {piece.text: piece for piece in table.pieces}
    texts = sorted(filter(None, rows), key=rows.__getitem__)
    pieces = [known.get(text) or Piece(text, kind=Kind.UNUSED) for text in texts]
    return ForeignVocabulary(replace(table, pieces=pieces, special=special), rows)


def _from_fast_tokenizer(repository: Repository, special: SpecialPieces) -> ForeignVocabulary:
    content = repository.json(FAST_TOKENIZER)
    model = content["model"]
    # Older files do not state it.
    unstated = "Unigram" if "unk_id" in model else "BPE" if "merges" in model else "WordPiece"
    algorithm = model.get("type", unstated)
    if algorithm not in ("Unigram", "BPE") or SPACE_MARK not in dict(model["vocab"]):
        kind = "byte-level BPE" if algorithm == "BPE" else algorithm
        raise UserError(
            f"{repository.name} has a {kind} tokeniser, which dstrain cannot make lossless. "
            "Choose a model with XLM-R's SentencePiece."
        )
    if algorithm == "BPE":
        # SentencePiece numbers its pieces in the order of their merges.
        rows = dict(model["vocab"])
        scores = {text: -row for text, row in rows.items()}
    else:
        scores = dict(model["vocab"])
        rows = {text: row for row, (text, _) in enumerate(model["vocab"])}
    pieces = {text: Piece(text, score) for text, score in scores.items()}
    for text in filter(_BYTE.fullmatch, scores if model.get("byte_fallback") else ()):
        pieces[text] = Piece(text, kind=Kind.BYTE)
    for token in content["added_tokens"]:
        text, kind = token["content"], Kind.CONTROL if token["special"] else Kind.RESERVED
        pieces[text], rows[text] = Piece(text, kind=kind), token["id"]
    steps = _steps(content["normalizer"], "normalizers")
    rules = base64.b64decode(steps.get("Precompiled", {}).get("precompiled_charsmap") or "")
    marker = _steps(content["pre_tokenizer"], "pretokenizers").get("Metaspace")
    adds_space = marker is not None and marker.get("prepend_scheme") != "never"
    normaliser = Normaliser(rules, drops_extra_spaces=bool(rules))
    table = PieceTable(list(pieces.values()), algorithm.lower(), special, normaliser, adds_space)
    return _in_row_order(table, rows, special)


def _steps(stage: dict[str, Any] | None, key: str) -> dict[str, dict[str, Any]]:
    """A stage is one step, or a sequence of them."""
    return {step["type"]: step for step in stage.get(key, [stage])} if stage else {}
