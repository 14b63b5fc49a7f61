"""A SentencePiece file as plain values, which can be changed and written again."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from dstrain.base.errors import UserError
from dstrain.data.sentencepiece import MASK_PIECE

_schema = vars(sentencepiece_model_pb2)
_File, _Algorithm = _schema["ModelProto"], _schema["TrainerSpec"].ModelType


class Kind(IntEnum):
    """SentencePiece's numbers. Text never encodes to a control or an unused piece."""

    NORMAL, UNKNOWN, CONTROL, RESERVED, UNUSED, BYTE = range(1, 7)


class Piece(NamedTuple):
    text: str
    score: float = 0.0
    kind: Kind = Kind.NORMAL


class SpecialPieces(NamedTuple):
    pad: str = "<pad>"
    unknown: str = "<unk>"
    start: str = "<s>"
    end: str = "</s>"
    mask: str = MASK_PIECE


class Normaliser(NamedTuple):
    """`rules` are in SentencePiece's compiled form. The default changes nothing."""

    rules: bytes = b""
    drops_extra_spaces: bool = False


@dataclass(frozen=True)
class PieceTable:
    pieces: list[Piece]
    algorithm: str
    special: SpecialPieces
    normaliser: Normaliser
    adds_first_space: bool

    @classmethod
    def parse(cls, model: bytes, name: str = "The file") -> Self:
        try:
            file = _File.FromString(model)
        except DecodeError:
            file = _File()
        # The settings follow the pieces, so a file that is cut short lacks them.
        if not file.pieces or not file.HasField("normalizer_spec"):
            raise UserError(f"{name} is not a SentencePiece model, or is cut short.")
        trainer, normaliser = file.trainer_spec, file.normalizer_spec
        kinds = {int(kind): kind for kind in Kind}
        pieces = [Piece(each.piece, each.score, kinds[each.type]) for each in file.pieces]
        algorithm = _Algorithm.Name(trainer.model_type).lower()
        if algorithm == "word" or trainer.treat_whitespace_as_suffix:
            how = "has whole words for pieces" if algorithm == "word" else "ends words with spaces"
            raise UserError(f"{name} {how}, so text would not survive it. Use another model.")
        has_start = (trainer.bos_piece, Kind.CONTROL) in ((each.text, each.kind) for each in pieces)
        start = trainer.bos_piece if has_start else trainer.eos_piece
        return cls(
            pieces,
            algorithm,
            SpecialPieces(trainer.pad_piece, trainer.unk_piece, start, trainer.eos_piece),
            Normaliser(normaliser.precompiled_charsmap, normaliser.remove_extra_whitespaces),
            normaliser.add_dummy_prefix,
        )

    def ids(self) -> dict[str, int]:
        return {piece.text: index for index, piece in enumerate(self.pieces)}

    def serialised(self) -> bytes:
        file, ids = _File(), self.ids()
        for piece in self.pieces:
            file.pieces.add(piece=piece.text, score=piece.score, type=int(piece.kind))
        trainer = file.trainer_spec
        trainer.model_type = _Algorithm.Value(self.algorithm.upper())
        trainer.vocab_size = len(self.pieces)
        trainer.byte_fallback = any(piece.kind == Kind.BYTE for piece in self.pieces)
        for role, text in zip(("pad", "unk", "bos", "eos"), self.special, strict=False):
            setattr(trainer, f"{role}_piece", text)
            setattr(trainer, f"{role}_id", ids.get(text, -1))
        normaliser = file.normalizer_spec
        normaliser.name = "user_defined" if self.normaliser.rules else "identity"
        normaliser.precompiled_charsmap, normaliser.remove_extra_whitespaces = self.normaliser
        normaliser.add_dummy_prefix = self.adds_first_space
        return bytes(file.SerializeToString(deterministic=True))
