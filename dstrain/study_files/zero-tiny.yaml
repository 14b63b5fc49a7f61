# The same settings on two ranks of one CPU core each.
extends: zero
data:
  data: {vocab_size: 4000}
stages:
  train:
    recipe: translate-tiny
    needs: 2 gpus
    settings: {train.max_steps: 40, schedule.warmup_steps: 10}
