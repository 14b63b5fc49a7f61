# The same three systems with our -tiny recipes and the paper's masks, for two CPU cores.
extends: imamura
data:
  data: {vocab_size: 4000}
settings: {train.max_steps: 300, train.tokens_per_update: 2048, valid.every_steps: 150}
stages:
  equation1:
    recipe: mask-predict-tiny
    needs: 1 gpu
    settings:
      model: {decoder_layers: 3, left_to_right: false}
      objective: {equation: 1, full_masks: false}
  equation2:
    recipe: mask-predict-tiny
    needs: 1 gpu
    settings:
      model: {decoder_layers: 3, left_to_right: false}
      objective: {equation: 2, full_masks: false}
  transformer: {recipe: translate-tiny}
evaluate: {iterations: 4, beam: 5}
