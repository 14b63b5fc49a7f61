"""Learning a lossless SentencePiece vocabulary."""

import io
import re
from collections.abc import Sequence

import sentencepiece

from dstrain.base.errors import UserError
from dstrain.base.languages import has_spaced_words
from dstrain.data.sentencepiece import SPACE_MARK, SentencePieceTokenizer
from dstrain.data.tokenizer import Tokenizer

# Scores are summed per thread, so a fixed count gives the same pieces on every machine.
_TRAINING_THREADS = 16


def learn_vocabulary(
    texts: Sequence[Sequence[str]], size: int, algorithm: str, reserved: Sequence[str] = ()
) -> Tokenizer:
    """From a sample of lines per language. Too little text gives fewer pieces than `size`."""
    # A leading space lets a first word share its pieces; unspaced text would only lose a token.
    has_words = any(map(has_spaced_words, texts))
    model, special = io.BytesIO(), SentencePieceTokenizer.special
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line.replace(SPACE_MARK, " ") for lines in texts for line in lines),
            model_writer=model,
            model_type=algorithm,
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            # Without a piece of its own, a space would come back as the mark.
            required_chars=SPACE_MARK,
            add_dummy_prefix=has_words,
            pad_id=special.pad,
            unk_id=special.unknown,
            eos_id=special.end,
            bos_id=-1,
            control_symbols=["<mask>"],
            user_defined_symbols=list(reserved),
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
