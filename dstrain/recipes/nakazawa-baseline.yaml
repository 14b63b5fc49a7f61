# Nakazawa (2020), Chinese to Japanese from random weights: XLM's architecture and settings.
# Prepare the corpus with --vocab-size 60000, and decode with --beam 1.
#
# XLM fills in what the paper leaves out: that vocabulary and search, 15% masking, Adam's betas,
# clipping, and no language embeddings here. Where we depart from the paper's letter:
# - Its formula for the rate has no warm-up and starts at 1.2e-7, while its experiments state 1e-4.
# - Its starting weights in +-0.5 would saturate attention. XLM's are in +-fan_in ** -0.5.
# - It omits attention's scaling, and chooses words by a sigmoid. We scale, and use argmax.
# - Its sinusoidal positions and epsilon of 1e-9 describe the original Transformer, not XLM.
# - As in XLM, a language is a full-width vector, there are no segment embeddings, and the loss is a
#   mean over tokens.
# - Its text is cut by KyTea and Stanford's segmenter. SentencePiece needs neither, but keeps their
#   boundaries. It names no tokeniser for BLEU: we use MeCab, and --segmenter can run KyTea.
# Unlike XLM, we limit pairs to 256 pieces too, stop after exactly 10 validations without gain, mix
# lengths in a batch, cut an LM's windows anew each epoch, and give each search its own length limit.
model:
  width: 1024
  heads: 8
  feed_forward_width: 4096
  encoder_layers: 6
  decoder_layers: 6
  activation: gelu
  norm_position: post
  norm_eps: 1.0e-12
  bias: true
  output_bias: true
  positions: learned
  max_positions: 512
  scale_embeddings: false
  embedding_norm: true
  share_embeddings: false
  source_start_token: true
  init: xlm
  dropout: 0.1
  attention_dropout: true
objective:
  label_smoothing: 0
optimizer:
  name: adam
  lr: 1.0e-4
  betas: [0.9, 0.98]
  eps: 1.0e-8
  clip_norm: 5
schedule:
  name: inverse_sqrt
  warmup_steps: 4000
  initial_lr: 1.0e-7
train:
  tokens_per_update: 2000
  default_epochs: 1000  # Patience ends the run.
valid:
  every_steps: 6250  # What XLM counts as an epoch of 200,000 sentences.
  metric: bleu
  patience: 10
log:
  every_steps: 100
