# A masked LM that translate-tiny can start from.
extends: translate-tiny
model:
  decoder_layers: 0
objective:
  name: mlm
  mask_rate: 0.25
  label_smoothing: 0
train:
  tokens_per_update: 4096
valid:
  metric: loss
