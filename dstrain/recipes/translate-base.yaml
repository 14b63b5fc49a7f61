# Our best method for a corpus of ASPEC's size on one GPU.
# Its rate and decay come from translate-tiny. They, its dropout and its update size are untuned.
extends: translate-tiny
model:
  width: 512
  heads: 8
  feed_forward_width: 2048
  encoder_layers: 10  # A shallow decoder translates sooner, and about as well.
  decoder_layers: 2
  dropout: 0.1
schedule:
  warmup_steps: 200
train:
  tokens_per_update: 32768
  default_epochs: 20
  scale_epochs: true
  regularise: true
valid:
  every_steps: 2000
log:
  every_steps: 50
