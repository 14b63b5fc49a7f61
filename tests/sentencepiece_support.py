"""Other people's SentencePiece models."""

import io

import sentencepiece


def train_spm(lines, **options):
    """With SentencePiece's defaults, which lose text."""
    model, usual = io.BytesIO(), {"vocab_size": 300, "hard_vocab_limit": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, minloglevel=2, **(usual | options)
    )
    return model.getvalue()
