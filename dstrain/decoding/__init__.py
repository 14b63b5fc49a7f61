"""Beam search, Mask-Predict, and the `Translator` that runs either."""
