# The same six systems with our -tiny recipes, for two CPU cores.
# They have equal updates, not equal time: at this size, pretraining need not repay its minutes.
extends: nakazawa
data:
  shared: {vocab_size: 8000}
  separate: {vocab_size: 8000}
stages:
  xmlm: {recipe: mlm-tiny, settings: {train.max_steps: 500, model.language_embeddings: true}}
  mlm: &lm {recipe: mlm-tiny, settings: {train.max_steps: 500}}
  mlm-zh: *lm
  mlm-ja: *lm
  separate-mlm-zh: *lm
  separate-mlm-ja: *lm
  baseline: &translation
    recipe: translate-tiny
    settings: {train.max_steps: 300, valid.every_steps: 150}
  from-xmlm:
    recipe: translate-tiny
    settings: {train.max_steps: 300, valid.every_steps: 150, model.language_embeddings: true}
  from-mlm: *translation
  from-two-mlms: *translation
  separate-baseline: *translation
  separate-from-two-mlms: *translation
