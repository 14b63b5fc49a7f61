"""A lossless SentencePiece vocabulary: decoding an encoded line gives the line back."""

import hashlib
import io
import re
from collections.abc import Sequence

import sentencepiece

from dstrain.base.errors import UserError
from dstrain.base.languages import has_spaced_words
from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import SpecialIds, Tokenizer

MAX_SIZE = 1 << 20

# SentencePiece turns its own space mark into a space. No line holds LF, so LF stands in for it.
_SPACE_MARK, _STAND_IN = "\u2581", "\n"
# Scores are summed per thread, so a fixed count gives the same pieces on every machine.
_TRAINING_THREADS = 16


class SentencePieceTokenizer:
    special = SpecialIds(pad=0, unknown=1, start=2, end=2, mask=3)

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.fingerprint = fingerprint(model)
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    def encode(self, lines: Sequence[str]) -> Sentences:
        escaped = [line.replace(_SPACE_MARK, _STAND_IN) for line in lines]
        return Sentences.from_lists(self._processor.encode(escaped, num_threads=1))

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        decode = self._processor.decode
        return [decode(list(ids)).replace(_STAND_IN, _SPACE_MARK) for ids in sentences]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._processor.id_to_piece(piece) for piece in ids]


def fingerprint(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()[:16]


def load_vocabulary(model: bytes, expected_fingerprint: str, name: str) -> Tokenizer:
    if fingerprint(model) != expected_fingerprint:
        raise UserError(f"{name} is altered or cut short. Restore it from the original.")
    return SentencePieceTokenizer(model)


def learn_vocabulary(texts: Sequence[Sequence[str]], size: int, algorithm: str) -> Tokenizer:
    """From a sample of lines per language. Too little text gives fewer pieces than `size`."""
    # A leading space lets a first word share its pieces; unspaced text would only lose a token.
    has_words = any(map(has_spaced_words, texts))
    model, special = io.BytesIO(), SentencePieceTokenizer.special
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line.replace(_SPACE_MARK, " ") for lines in texts for line in lines),
            model_writer=model,
            model_type=algorithm,
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            # Without a piece of its own, a space would come back as the mark.
            required_chars=_SPACE_MARK,
            add_dummy_prefix=has_words,
            pad_id=special.pad,
            unk_id=special.unknown,
            eos_id=special.end,
            bos_id=-1,
            control_symbols=["<mask>"],
            num_threads=_TRAINING_THREADS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"{size} pieces cannot hold this corpus's characters. "
                f"Use --vocab-size {needed[1]} or more."
            ) from error
        raise UserError(f"SentencePiece cannot learn from this text: {error}") from error
    return SentencePieceTokenizer(model.getvalue())
