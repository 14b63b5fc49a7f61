# Our best method for millions of pairs, or for starting from mlm-big.
extends: translate-base
model:
  width: 1024
  heads: 16
  feed_forward_width: 4096
  dropout: 0.2
train:
  tokens_per_update: 65536
  regularise: true
