"""One Transformer, its options, and its stored form."""
