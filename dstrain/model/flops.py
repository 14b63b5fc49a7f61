"""The arithmetic that a forward pass needs: matrix products on real tokens only."""

import numpy as np

from dstrain.config.model import ModelSettings


def forward_flops(
    settings: ModelSettings,
    logits: int,
    source_lengths: np.ndarray,
    target_lengths: np.ndarray | None = None,
    *,
    decoder_passes: int = 1,
) -> float:
    width = settings.width
    matrices = 3 if settings.activation == "swiglu" else 2
    per_token = 4 * width**2 + matrices * width * settings.feed_forward_width

    def layer(lengths: np.ndarray) -> float:
        return float(per_token * lengths.sum() + 2 * width * (lengths @ lengths))

    products = settings.encoder_layers * layer(source_lengths) + logits * width
    if settings.lm_head and not settings.decoder_layers:
        products += width**2 * float(source_lengths.sum())
    if target_lengths is not None:
        cross = 2 * width**2 * target_lengths.sum() + 2 * width * (source_lengths @ target_lengths)
        passes = decoder_passes * (layer(target_lengths) + float(cross))
        products += settings.decoder_layers * (passes + 2 * width**2 * float(source_lengths.sum()))
    return 2 * products
