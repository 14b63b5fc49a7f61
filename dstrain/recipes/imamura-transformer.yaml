# Imamura (2020), the autoregressive baseline: Transformer base with fairseq's usual settings,
# since the paper gives few. Decode with --beam 10.
model:
  width: 512
  heads: 8
  feed_forward_width: 2048
  encoder_layers: 6
  decoder_layers: 6
  activation: relu
  norm_position: post
  bias: true
  positions: sinusoidal
  init: xavier
  dropout: 0.1
objective:
  label_smoothing: 0.1
optimizer:
  name: adam
  lr: 5.0e-4
  betas: [0.9, 0.98]
  eps: 1.0e-8
  clip_norm: 0
schedule:
  name: inverse_sqrt
  warmup_steps: 4000
  initial_lr: 1.0e-7
train:
  tokens_per_update: 64000  # About 32,000 on each side.
  default_epochs: 1000  # Patience ends the run.
valid:
  every_steps: 2000
  metric: loss
  patience: 10
average:
  keep: 5
  final: last
log:
  every_steps: 100
