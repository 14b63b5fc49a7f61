"""The `model.*` keys: a Transformer's shape."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstrain.config.settings import Fraction, Settings


class ModelSettings(Settings):
    """Stored with every model, so a default here can never change; recipes override them."""

    width: PositiveInt = 512
    heads: PositiveInt = 8
    feed_forward_width: PositiveInt = 2048
    encoder_layers: PositiveInt = 6
    decoder_layers: NonNegativeInt = 6
    activation: Literal["relu", "gelu", "silu", "swiglu"] = "relu"
    norm_position: Literal["pre", "post"] = "pre"
    norm_eps: PositiveFloat = 1e-5
    qk_norm: bool = False
    bias: bool = False
    output_bias: bool = False
    # A dense layer, GELU and a norm before the logits. A model with a decoder has none.
    lm_head: bool = False
    positions: Literal["rotary", "learned", "sinusoidal", "fairseq"] = "rotary"
    max_positions: Annotated[int, Field(ge=8, le=65536)] = 1024
    scale_embeddings: bool = True
    embedding_norm: bool = False
    share_embeddings: bool = True
    language_embeddings: bool = False
    source_start_token: bool = False
    causal_decoder: bool = True
    length_head: bool = False
    decoder_places: bool = False
    left_to_right: bool = False
    init: Literal["zero_output", "copying", "xavier", "xlm", "bert"] = "zero_output"
    dropout: Fraction = 0.0
    attention_dropout: bool = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"model.width ({self.width}) must be a multiple of twice model.heads ({self.heads})"
            )
        return self
