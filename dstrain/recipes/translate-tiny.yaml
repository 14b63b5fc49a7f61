# Our best method at a size that two CPU cores train in minutes.
model:
  width: 256
  heads: 4
  feed_forward_width: 1024
  encoder_layers: 3
  decoder_layers: 3
  qk_norm: true
optimizer:
  name: muon
  lr: 8.0e-3
schedule:
  name: linear_decay
  warmup_steps: 40
  decay_fraction: 0.5
train:
  tokens_per_update: 3072
  default_epochs: 3
valid:
  every_steps: 500
