# Our best method at a size that two CPU cores train in minutes.
model:
  # In minutes, more updates of a small model beat fewer of a wider or deeper one.
  width: 192
  heads: 4
  feed_forward_width: 512
  encoder_layers: 2
  decoder_layers: 2
  qk_norm: true
  # Output projections start at zero, but for cross-attention's: it starts by looking for source
  # tokens like the current one and raising their logits. That helps if the languages share pieces.
  init: copying
objective:
  full_output_every: 8  # The other updates spend no time on pieces that no target has.
optimizer:
  name: muon
  # Tuned at this width only, but meant to carry to others: a matrix's step has a spectral norm that
  # does not depend on its size, and the tables' rate shrinks by sqrt(256 / width).
  lr: 8.0e-3
  weight_decay: 0.1
schedule:
  name: linear_decay
  warmup_steps: 40
  decay_fraction: 0.5
train:
  tokens_per_update: 3072  # Smaller updates suit only the shortest runs.
  default_epochs: 3
  scale_epochs: true
  regularise: true
valid:
  every_steps: 500
