# Continues the masked-LM training of --init, on the text of your domain.
extends: finetune
objective:
  name: mlm
  label_smoothing: 0
train:
  default_epochs: 1
valid:
  metric: loss
