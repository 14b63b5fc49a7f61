# The same at the -tiny recipes' size, for two CPU cores. The papers' warm-up would outlast these
# runs, so it is shortened and their rate is raised.
data:
  data: {vocab_size: 4000}
settings:
  model: {width: 192, heads: 4, feed_forward_width: 512, encoder_layers: 2, decoder_layers: 2}
  train: {tokens_per_update: 3072, max_steps: 400}
  valid: {every_steps: 50, metric: bleu, patience: 0}
stages:
  Imamura's Transformer:
    recipe: imamura-transformer
    settings: &short {optimizer.lr: 2.0e-3, schedule.warmup_steps: 100}
  Nakazawa's baseline: {recipe: nakazawa-baseline, settings: *short}
  Ours with Adam:
    recipe: translate-tiny
    settings: {optimizer.name: adam, optimizer.lr: 3.0e-3}
  Ours: {recipe: translate-tiny}
