# Our best Mask-Predict at a size that two CPU cores train in minutes.
extends: translate-tiny
model:
  decoder_layers: 3
  causal_decoder: false
  length_head: true
  decoder_places: true
objective:
  name: mask-predict
  equation: 2
  full_masks: true
  correction: 0.3
train:
  tokens_per_update: 4096
