"""A lossless SentencePiece vocabulary: decoding an encoded line gives the line back."""

import hashlib
from collections.abc import Sequence

import sentencepiece

from dstrain.base.errors import UserError
from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import SpecialIds, Tokenizer

MAX_SIZE = 1 << 20

# SentencePiece turns its own space mark into a space. No line holds LF, so LF stands in for it.
SPACE_MARK, _STAND_IN = "\u2581", "\n"
MASK_PIECE = "<mask>"


class SentencePieceTokenizer:
    # Of a vocabulary that dstrain learns. An adopted one has its own.
    special = SpecialIds(pad=0, unknown=1, start=2, end=2, mask=3)

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.fingerprint = fingerprint(model)
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.special = SpecialIds(
            pad=processor.pad_id(),
            unknown=processor.unk_id(),
            start=processor.eos_id() if processor.bos_id() < 0 else processor.bos_id(),
            end=processor.eos_id(),
            mask=processor.piece_to_id(MASK_PIECE),
        )

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    def encode(self, lines: Sequence[str]) -> Sentences:
        escaped = [line.replace(SPACE_MARK, _STAND_IN) for line in lines]
        return Sentences.from_lists(self._processor.encode(escaped, num_threads=1))

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        decode = self._processor.decode
        return [decode(list(ids)).replace(_STAND_IN, SPACE_MARK) for ids in sentences]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._processor.id_to_piece(piece) for piece in ids]


def fingerprint(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()[:16]


def unaltered(content: bytes, expected_fingerprint: str, name: str) -> bytes:
    if fingerprint(content) != expected_fingerprint:
        raise UserError(f"{name} is altered or cut short. Restore it from the original.")
    return content


def load_vocabulary(model: bytes, expected_fingerprint: str, name: str) -> Tokenizer:
    return SentencePieceTokenizer(unaltered(model, expected_fingerprint, name))
