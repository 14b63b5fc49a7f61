# Goes on from --init: an encoder or a whole translator, public or one of ours.
model:
  init: copying
  dropout: 0.1
objective:
  full_output_every: 8
optimizer:
  name: muon
  lr: 4.0e-3
  parent_lr_scale: 0.25
  weight_decay: 0.1
schedule:
  warmup_steps: 20
train:
  shape_from_parent: true
  tokens_per_update: 3072
  default_epochs: 5
valid:
  every_steps: 500
