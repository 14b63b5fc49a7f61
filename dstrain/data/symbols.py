"""Symbols that a vocabulary keeps whole, and tags, which mark where a source came from."""

import re
from collections.abc import Sequence

import numpy as np

from dstrain.base.errors import UserError
from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import Tokenizer

BACK_TRANSLATION_TAG = "<bt>"

_SYMBOL = re.compile(r"[^\s\0\u2581\ud800-\udfff]{1,64}")
_TAKEN = re.compile(r"<(?:pad|unk|/?s|mask|0x[0-9A-F]{2})>")


def checked_symbols(symbols: str | Sequence[str] | None) -> list[str]:
    distinct = list(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols or []))
    for symbol in distinct:
        if not _SYMBOL.fullmatch(symbol):
            raise UserError(
                f"{symbol!r} cannot be a symbol. Write up to 64 characters without a space, "
                "such as '<law>'."
            )
        if _TAKEN.fullmatch(symbol):
            raise UserError(f"{symbol} is one of the vocabulary's own pieces. Choose another name.")
    return distinct


def is_whole(symbol: str, vocabulary: Tokenizer) -> bool:
    return symbol in vocabulary.pieces(vocabulary.encode([symbol]).tokens.tolist())


def tagged(sentences: Sentences, tag: str, vocabulary: Tokenizer) -> Sentences:
    """Each begun with the tag's pieces, as if the tag had been typed before it."""
    pieces = vocabulary.encode([tag]).tokens
    starts = np.repeat(sentences.offsets[:-1], len(pieces))
    tokens = np.insert(sentences.tokens, starts, np.tile(pieces, len(sentences)))
    return Sentences(tokens, sentences.lengths + len(pieces))
