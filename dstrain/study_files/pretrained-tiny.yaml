# The same for two CPU cores, with MiniLM in place of XLM-R. The translators have equal updates.
extends: pretrained
data:
  data: {vocab_size: 4000}
stages:
  lm: {recipe: mlm-tiny, settings: {train.max_steps: 500}}
  public: {model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
  scratch: &translation
    recipe: translate-tiny
    settings: &short {train.max_steps: 300, valid.every_steps: 150}
  from-lm: *translation
  from-public: {settings: *short}
