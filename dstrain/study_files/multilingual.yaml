# ASPEC's four directions, apart and together. Give --aspec the folder above ASPEC-JC and ASPEC-JE,
# or name other text, as in data.ja-en.train=P data.ja-en.dev=P.
data:
  zh-ja: {src: zh, tgt: ja, vocab_size: 32000}
  ja-zh: {reverse: zh-ja}
  ja-en: {src: ja, tgt: en, vocab_size: 32000}
  en-ja: {reverse: ja-en}
settings: {train.max_epochs: 15, valid.every_steps: 1000}
stages:
  zh-ja: {recipe: translate-base, data: zh-ja}
  ja-zh: {recipe: translate-base, data: ja-zh}
  ja-en: {recipe: translate-base, data: ja-en}
  en-ja: {recipe: translate-base, data: en-ja}
  # An epoch has the tokens of all four directions, so it costs what the four above do.
  together:
    recipe: translate-base
    data: [zh-ja, ja-en]
    vocab_size: 48000
    settings: {data.both_directions: true}
