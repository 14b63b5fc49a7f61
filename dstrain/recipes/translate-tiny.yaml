# Our best method at a size that two CPU cores train in minutes.
model:
  width: 192
  heads: 4
  feed_forward_width: 512
  encoder_layers: 2
  decoder_layers: 2
  qk_norm: true
  init: copying
objective:
  full_output_every: 8
optimizer:
  name: muon
  lr: 8.0e-3
  weight_decay: 0.1
schedule:
  name: linear_decay
  warmup_steps: 40
  decay_fraction: 0.5
train:
  tokens_per_update: 3072
  default_epochs: 3
valid:
  every_steps: 500
