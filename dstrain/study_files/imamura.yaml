# The three systems of Imamura (2020). Give it ASPEC-JE. The paper's BLEU is that on test.
stages:
  equation1: {recipe: imamura-equation1, needs: 1 node}
  equation2: {recipe: imamura-equation2, needs: 1 node}
  transformer: {recipe: imamura-transformer, needs: 1 gpu}
seeds: [1, 2, 3]
systems:
  Mask-Predict (1): {stage: equation1, paper_bleu: 24.82}
  Mask-Predict (2): {stage: equation2, paper_bleu: 25.08}
  Transformer: {stage: transformer, paper_bleu: 28.91}
evaluate: {iterations: 10, length_candidates: 5, beam: 10}
