# Our best Mask-Predict at the size of translate-base.
extends: translate-base
model:
  decoder_layers: 4  # Predicting in parallel needs more depth.
  causal_decoder: false
  length_head: true
  decoder_places: true
  left_to_right: true
objective:
  name: mask-predict
  equation: 2
  full_masks: true
train:
  default_epochs: 50
  scale_epochs: true
