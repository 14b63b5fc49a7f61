average:
  final: null
  keep: 0
checkpoint:
  every_minutes: 10.0
  every_steps: 0
  keep: 1
data:
  languages: null
  temperature: 2.0
  weights: null
log:
  every_steps: 50
model:
  activation: gelu
  attention_dropout: false
  bias: false
  causal_decoder: true
  decoder_layers: 1
  decoder_places: false
  dropout: 0.0
  embedding_norm: false
  encoder_layers: 1
  feed_forward_width: 8
  heads: 1
  init: copying
  language_embeddings: false
  left_to_right: false
  length_head: false
  max_positions: 64
  norm_eps: 1.0e-05
  norm_position: pre
  output_bias: false
  positions: rotary
  qk_norm: true
  scale_embeddings: true
  share_embeddings: true
  source_start_token: false
  width: 8
objective:
  correction: 0.0
  equation: 1
  full_masks: false
  full_output_every: 8
  glancing: 0.0
  label_smoothing: 0.1
  mask_rate: 0.15
  name: translation
  streams: false
  window: 256
optimizer:
  betas:
  - 0.9
  - 0.98
  clip_norm: 1.0
  eps: 0.0001
  lr: 0.03
  momentum: 0.95
  name: muon
  weight_decay: 0.1
schedule:
  decay_fraction: 0.5
  initial_lr: 0.0
  name: constant
  warmup_steps: 2
seed: 1
tracking:
  experiment: dstrain
  mlflow: false
  price_per_device_hour: 0.0
train:
  activation_checkpointing: false
  compile: null
  default_epochs: 3.0
  max_epochs: null
  max_minutes: null
  max_skipped_steps: 25
  max_steps: 150
  micro_batch_tokens: null
  tokens_per_update: 1100
valid:
  beam: 1
  every_steps: 500
  iterations: 4
  metric: bleu
  patience: 0
