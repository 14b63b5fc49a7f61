# Imamura (2020), Mask-Predict with both sums over the number of masked tokens and lengths.
# That only scales the gradient, which Adam cancels but for its epsilon, clipping and the factor's
# change between updates. Packed batches mix lengths, so it changes less than with sorted ones.
extends: imamura-equation1
objective:
  equation: 2
