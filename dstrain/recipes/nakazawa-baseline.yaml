# Nakazawa (2020), Chinese to Japanese from random weights: XLM's architecture and settings.
# Prepare the corpus with --vocab-size 60000.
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
