"""Beam search and the `Translator`."""
