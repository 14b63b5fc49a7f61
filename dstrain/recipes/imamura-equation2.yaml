# Imamura (2020), Mask-Predict with both sums over the number of masked tokens and lengths.
extends: imamura-equation1
objective:
  equation: 2
