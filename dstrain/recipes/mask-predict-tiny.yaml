# Our best Mask-Predict at a size that two CPU cores train in minutes.
extends: translate-tiny
model:
  causal_decoder: false
  length_head: true
  decoder_places: true
  left_to_right: true  # It repays its second decoder pass, and makes the model its own reranker.
objective:
  name: mask-predict
  equation: 2
  full_masks: true  # Decoding starts from masks alone. Glancing and correction cost a further pass.
# Random masks make its gradient noisier than the autoregressive model's.
optimizer:
  lr: 5.0e-3
train:
  tokens_per_update: 4608
