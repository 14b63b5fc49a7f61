# The same for two CPU cores.
extends: distillation
settings: {train.max_minutes: 15}
stages:
  teacher: {recipe: translate-tiny, settings: {model.decoder_layers: 2}}
  translations: {search: {beam: 2}}
  student: {recipe: mask-predict-tiny}
