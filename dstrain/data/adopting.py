"""Making somebody else's SentencePiece model lossless, and trimming it to a corpus."""

import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from dstrain.base.errors import UserError, first_line
from dstrain.data.pieces import Kind, Normaliser, Piece, PieceTable
from dstrain.data.sentencepiece import SPACE_MARK, SentencePieceTokenizer
from dstrain.data.tokenizer import Tokenizer

_BYTES = [Piece(f"<0x{byte:02X}>", kind=Kind.BYTE) for byte in range(256)]
# Where NFKC changes characters in daily use: Latin-1, a Thai and a Lao vowel, punctuation, units,
# Roman and circled numbers, the ideographic space, and full-width and half-width forms.
_OFTEN_NORMALISED = (
    (0xA0, 0xBE),
    (0xE33, 0xE33),
    (0xEB3, 0xEB3),
    (0x2000, 0x208E),
    (0x2103, 0x2122),
    (0x2160, 0x2179),
    (0x2460, 0x2473),
    (0x3000, 0x3000),
    (0xFF01, 0xFF9F),
    (0xFFE0, 0xFFE6),
)
# A character that occurs once is left to bytes, which then get some training too.
_LEAST_COUNT = 2
# Matrix products are fastest on sizes that are multiples of this.
_SIZE_STEP = 64
_LINES_AT_ONCE = 10_000


class Adoption(NamedTuple):
    """`spellings` has, for each added character, the pieces that the old model gave it."""

    tokenizer: Tokenizer
    spellings: dict[str, list[str]]


def adopt_vocabulary(
    model: bytes, lines: Iterable[str] | None = None, reserved: Sequence[str] = ()
) -> Tokenizer:
    """Its pieces keep their ids. Those for `reserved` and for what `lines` need follow them."""
    return adopt(PieceTable.parse(model), lines, reserved).tokenizer


def adopt(
    old: PieceTable,
    lines: Iterable[str] | None = None,
    reserved: Sequence[str] = (),
    *,
    last_controls: Sequence[str] = (),
    trims: bool = False,
) -> Adoption:
    """If it `trims`, `lines` keep the pieces that they have with the old normaliser or without."""
    if clashes := set(reserved) & {*old.special, *(byte.text for byte in _BYTES)}:
        raise UserError(f"{min(clashes)} has a role of its own. Reserve another symbol.")
    table = _completed(old, reserved)
    normalising = replace(table, normaliser=old.normaliser)
    readers = [_tokenizer(each) for each in (table, normalising) if trims]
    counts, used = Counter[str](), np.zeros(len(table.pieces), bool)
    for batch in batched(lines or (), _LINES_AT_ONCE):
        counts.update("".join(batch))
        for reader in readers:
            used[reader.encode(batch).tokens] = True

    spellings = _missing_characters(normalising, None if lines is None else counts)
    lowest = min(piece.score for piece in table.pieces)
    added = [Piece(character, lowest) for character in spellings]
    added += [Piece(text, kind=Kind.CONTROL) for text in last_controls]
    texts = {piece.text for piece in added}
    if trims:
        table = _trimmed(table, used, len(added))
    kept = [piece for piece in table.pieces if piece.text not in texts]
    return Adoption(_tokenizer(replace(table, pieces=kept + added)), spellings)


def _tokenizer(table: PieceTable) -> Tokenizer:
    try:
        return SentencePieceTokenizer(table.serialised())
    except (RuntimeError, ValueError, OSError) as error:
        raise UserError(f"SentencePiece cannot use this model: {first_line(error)}") from error


def _completed(old: PieceTable, reserved: Sequence[str]) -> PieceTable:
    """With every special piece, the bytes and a space, and without a normaliser."""
    kinds = dict.fromkeys(old.special, Kind.CONTROL) | {old.special.unknown: Kind.UNKNOWN}
    kinds |= {byte.text: Kind.BYTE for byte in _BYTES} | {SPACE_MARK: Kind.NORMAL}
    kinds |= {symbol.replace(" ", SPACE_MARK): Kind.RESERVED for symbol in reserved}
    pieces = {piece.text: piece for piece in old.pieces}
    for text, kind in kinds.items():
        pieces[text] = pieces.get(text, Piece(text))._replace(kind=kind)
    return replace(old, pieces=list(pieces.values()), normaliser=Normaliser())


def _missing_characters(table: PieceTable, counts: Counter[str] | None) -> dict[str, list[str]]:
    """Without a corpus, the usual ones that the normaliser had replaced."""
    usual = {chr(code) for first, last in _OFTEN_NORMALISED for code in range(first, last + 1)}
    wanted = usual
    if counts is not None:
        wanted = {each for each, count in counts.items() if count >= _LEAST_COUNT or each in usual}
    known = {piece.text for piece in table.pieces if piece.kind != Kind.UNUSED}
    missing = sorted(wanted - known - set(" \n\0"))
    normaliser = table.normaliser._replace(drops_extra_spaces=False)
    speller = _tokenizer(replace(table, normaliser=normaliser, adds_first_space=False))
    spellings = {
        character: [table.pieces[at].text for at in ids if table.pieces[at].kind != Kind.BYTE]
        for character, ids in zip(missing, speller.encode(missing).to_lists(), strict=True)
    }
    return {each: pieces for each, pieces in spellings.items() if pieces or counts is not None}


def _trimmed(table: PieceTable, used: np.ndarray, still_to_add: int) -> PieceTable:
    pieces = table.pieces
    texts = [pieces[at].text for at in np.flatnonzero(used) if pieces[at].kind == Kind.NORMAL]
    # Characters spare other text from bytes. BPE also needs the steps that lead to a piece.
    needed = {*texts, *chain(*texts), *string.printable, SPACE_MARK}
    if table.algorithm == "bpe":
        needed |= {
            text[start:stop]
            for text in texts
            for stop in range(len(text) + 1)
            for start in range(stop)
        }
    ordinary = [piece for piece in pieces if piece.kind == Kind.NORMAL]
    spare = sorted((each for each in ordinary if each.text not in needed), key=lambda p: -p.score)
    pieces = [piece for piece in pieces if piece.kind != Kind.UNUSED]
    # The likeliest of the others round the size up.
    room = -(len(pieces) - len(spare) + still_to_add) % _SIZE_STEP
    dropped = {piece.text for piece in spare[room:]}
    return replace(table, pieces=[piece for piece in pieces if piece.text not in dropped])
