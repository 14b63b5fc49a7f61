# Imamura (2020), Mask-Predict with the original loss: both sums over the number of masked tokens.
# The paper gives few settings, so these are those of the original Mask-Predict.
extends: imamura-transformer
model:
  activation: gelu
  norm_eps: 1.0e-12
  positions: learned
  scale_embeddings: false
  causal_decoder: false
  length_head: true
  init: bert
  dropout: 0.3
objective:
  name: mask-predict
  equation: 1
optimizer:
  betas: [0.9, 0.999]
  eps: 1.0e-6
  weight_decay: 0.01
  clip_norm: 25
schedule:
  warmup_steps: 10000
train:
  tokens_per_update: 240000  # 16 GPUs of 8,192 padded tokens on each side.
  max_steps: 300000
valid:
  patience: 0
average:
  final: best
