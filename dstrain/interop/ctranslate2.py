"""Our Transformer in CTranslate2's terms."""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.specs import common_spec, transformer_spec
from torch import nn

from dstrain.base.languages import Direction
from dstrain.interop.tables import input_table, or_zeros, position_table
from dstrain.model.stored import StoredModel
from dstrain.model.transformer import Stack

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "silu": "SWISH", "swiglu": "SWISH"}
# A logit that is never chosen, and that fp16 can hold.
_NEVER = -1e4


@torch.no_grad()
def write_ctranslate2(
    stored: StoredModel, direction: Direction, folder: Path, quantization: str
) -> None:
    model, settings = stored.transformer, stored.config.model
    options = {
        "num_heads": settings.heads,
        "pre_norm": settings.norm_position == "pre",
        "activation": common_spec.Activation[_ACTIVATIONS[settings.activation]],
        "layernorm_embedding": settings.embedding_norm,
        "ffn_glu": settings.activation == "swiglu",
        "qk_norm": settings.qk_norm,
        # 0 turns the whole head.
        "rotary_dim": 0 if settings.positions == "rotary" else None,
    }
    encoder = transformer_spec.TransformerEncoderSpec(settings.encoder_layers, **options)
    decoder = transformer_spec.TransformerDecoderSpec(settings.decoder_layers, **options)
    encoder.embeddings[0].weight = input_table(model, "encoder", direction.source)
    decoder.embeddings.weight = input_table(model, "decoder", direction.target)
    _fill_stack(encoder, model.encoder)
    _fill_stack(decoder, model.decoder)
    decoder.projection.weight = model.output_tokens.weight.detach()
    decoder.projection.bias = or_zeros(model.output_bias, model.output_tokens.num_embeddings)
    decoder.projection.bias[model.special.never_output] = _NEVER

    spec = transformer_spec.TransformerSpec(encoder, decoder)
    for side, language in direction._asdict().items():
        vocabulary = stored.reader(language)
        pieces = vocabulary.pieces(range(len(vocabulary)))
        getattr(spec, f"register_{side}_vocabulary")(pieces)
        (folder / f"{side}.spm").write_bytes(vocabulary.model)
    config = spec.config
    config.unk_token = pieces[model.special.unknown]
    config.bos_token = config.decoder_start_token = pieces[model.special.start]
    config.eos_token = pieces[model.special.end]
    # A language token takes the start's place, and the caller gives it.
    config.add_source_bos = settings.source_start_token and not model.language_tokens
    config.add_source_eos = True
    config.layer_norm_epsilon = settings.norm_eps
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(folder))


def _fill_stack(spec: Any, stack: Stack) -> None:
    settings = stack.settings
    spec.scale_embeddings = settings.scale_embeddings
    if settings.positions != "rotary":
        spec.position_encodings.encodings = position_table(stack)
    _set_norm(spec, "layernorm_embedding", stack.embedding_norm)
    _set_norm(spec, "layer_norm", stack.final_norm)
    layers: Any = stack.layers
    for theirs, ours in zip(spec.layer, layers, strict=True):
        own = ours.self_attention
        _fill_attention(theirs.self_attention, own, ours.self_attention_norm, own.query_key_value)
        _set_norm(theirs.self_attention, "q_norm", own.query_norm)
        if hasattr(ours, "cross_attention"):
            vars(theirs.attention).pop("q_norm", None)
            cross = ours.cross_attention
            projections = cross.query, cross.key_value
            _fill_attention(theirs.attention, cross, ours.cross_attention_norm, *projections)
        _set_norm(theirs.ffn, "layer_norm", ours.feed_forward_norm)
        _fill_linear(theirs.ffn.linear_0, ours.feed_forward.input)
        _fill_linear(theirs.ffn.linear_1, ours.feed_forward.output)
        if ours.feed_forward.gated is not None:
            _fill_linear(theirs.ffn.linear_0_noact, ours.feed_forward.gated)


def _fill_attention(spec: Any, attention: Any, norm: nn.Module, *projections: nn.Linear) -> None:
    _set_norm(spec, "layer_norm", norm)
    _set_norm(spec, "k_norm", attention.key_norm)
    for theirs, ours in zip(spec.linear, (*projections, attention.output), strict=True):
        _fill_linear(theirs, ours)


def _fill_linear(spec: Any, linear: nn.Linear) -> None:
    spec.weight = linear.weight.detach()
    if linear.bias is not None:
        spec.bias = linear.bias.detach()


def _set_norm(owner: Any, name: str, norm: nn.Module) -> None:
    if isinstance(norm, nn.LayerNorm):
        spec = common_spec.LayerNormSpec()
        # Without a beta, CTranslate2 would take it for an RMSNorm.
        spec.gamma, spec.beta = norm.weight.detach(), or_zeros(norm.bias, len(norm.weight))
        setattr(owner, name, spec)
