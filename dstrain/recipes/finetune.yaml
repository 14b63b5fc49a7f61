# Goes on from --init: an encoder or a whole translator, public or one of ours.
model:
  init: copying
  dropout: 0.1
objective:
  full_output_every: 8
optimizer:
  name: muon
  lr: 8.0e-3  # Of fresh weights, as in translate-tiny.
  parent_lr_scale: 0.25
  public_lr: 2.0e-4  # Adam pretrained them, and it also costs less than Muon at their size.
  weight_decay: 0.1
schedule:
  warmup_steps: 20
train:
  shape_from_parent: true
  tokens_per_update: 3072
  default_epochs: 6
valid:
  every_steps: 500
