# Nakazawa (2020), translation from nakazawa-xmlm. Give --init.
extends: nakazawa-baseline
model:
  language_embeddings: true
