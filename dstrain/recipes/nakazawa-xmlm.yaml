# Nakazawa (2020), the masked LM of XMLM: both languages, with language embeddings.
extends: nakazawa-mlm
model:
  language_embeddings: true
