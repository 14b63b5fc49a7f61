# A masked LM that translate-big can start from.
extends: translate-big
model:
  decoder_layers: 0
  dropout: 0
objective:
  name: mlm
  mask_rate: 0.25
  label_smoothing: 0
train:
  default_epochs: 10
  scale_epochs: true
valid:
  metric: loss
