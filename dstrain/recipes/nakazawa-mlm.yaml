# Nakazawa (2020), the masked LM without language embeddings. On both languages it is the one of
# MLM_shared; with data.languages=zh and then ja, the two of MLM_separate.
extends: nakazawa-baseline
model:
  decoder_layers: 0
objective:
  name: mlm
  mask_rate: 0.15
  streams: true
  window: 256
data:
  temperature: null  # Each language equally often.
optimizer:
  betas: [0.9, 0.999]
schedule:
  name: constant
  warmup_steps: 0
train:
  tokens_per_update: 8192  # 32 windows.
valid:
  metric: loss
