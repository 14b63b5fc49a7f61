"""Vocabulary, shards, the ordered stream and packing."""
