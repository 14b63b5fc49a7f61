# The same with translate-tiny, for two CPU cores.
extends: multilingual
data:
  zh-ja: {vocab_size: 4000}
  ja-en: {vocab_size: 4000}
settings: {train.max_epochs: 2, valid.every_steps: 500}
stages:
  zh-ja: &tiny {recipe: translate-tiny}
  ja-zh: *tiny
  ja-en: *tiny
  en-ja: *tiny
  together: {recipe: translate-tiny, vocab_size: 8000}
