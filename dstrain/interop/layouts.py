"""What transformers calls our weights. Import and export both go by these tables."""

import re
from typing import NamedTuple

type Names = dict[str, tuple[str, ...]]


def _attention(
    ours: str, projections: str, parts: tuple[str, ...], output: str, norm: str
) -> Names:
    query, key, value = (f"{projections}.{part}" for part in parts)
    fused: Names = {"query_key_value": (query, key, value)}
    if ours == "cross_attention":
        fused = {"query": (query,), "key_value": (key, value)}
    names = {f"{ours}.{name}": theirs for name, theirs in fused.items()}
    return names | {f"{ours}.output": (output,), f"{ours}_norm": (norm,)}


def _feed_forward(first: str, second: str, norm: str) -> Names:
    return {
        "feed_forward.input": (first,),
        "feed_forward.output": (second,),
        "feed_forward_norm": (norm,),
    }


def _bert_attention(ours: str, theirs: str) -> Names:
    outputs = f"{theirs}.output.dense", f"{theirs}.output.LayerNorm"
    return _attention(ours, f"{theirs}.self", ("query", "key", "value"), *outputs)


def _bart_attention(ours: str, theirs: str) -> Names:
    outputs = f"{theirs}.out_proj", f"{theirs}_layer_norm"
    return _attention(ours, theirs, ("q_proj", "k_proj", "v_proj"), *outputs)


class StackNames(NamedTuple):
    """Of modules, within an encoder or a decoder. Several of theirs are stacked in one of ours."""

    outer: dict[str, str]
    layers: str
    in_layer: Names


_BERT = StackNames(
    {
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
    },
    "encoder.layer.{}.",
    _bert_attention("self_attention", "attention")
    | _bert_attention("cross_attention", "crossattention")
    | _feed_forward("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_BART = StackNames(
    {
        "tokens": "embed_tokens",
        "positions": "embed_positions",
        "embedding_norm": "layernorm_embedding",
        "final_norm": "layer_norm",
    },
    "layers.{}.",
    _bart_attention("self_attention", "self_attn")
    | _bart_attention("cross_attention", "encoder_attn")
    | _feed_forward("fc1", "fc2", "final_layer_norm"),
)
_XLM = StackNames(
    {
        "tokens": "embeddings",
        "positions": "position_embeddings",
        "embedding_norm": "layer_norm_emb",
    },
    "",
    _attention(
        "self_attention",
        "attentions.{}",
        ("q_lin", "k_lin", "v_lin"),
        "attentions.{}.out_lin",
        "layer_norm1.{}",
    )
    | _feed_forward("ffns.{}.lin1", "ffns.{}.lin2", "layer_norm2.{}"),
)


class Layout(NamedTuple):
    """`prefixes` are those of the stacks, and `others` are the names of what lies outside them."""

    stack: StackNames
    prefixes: dict[str, str]
    others: dict[str, str]

    def names(self, ours: str) -> list[str]:
        """The tensors that make up ours. A stack's token table is `STACK.tokens.weight` here."""
        if ours in self.others:
            return [self.others[ours]]
        module, _, leaf = ours.rpartition(".")
        if module in self.others:
            return [f"{self.others[module]}.{leaf}"]
        stack, _, module = module.partition(".")
        prefix = self.prefixes[stack]
        if layer := re.fullmatch(r"layers\.(\d+)\.(.+)", module):
            parts = (self.stack.layers + part for part in self.stack.in_layer[layer[2]])
            return [f"{prefix}{part.format(layer[1])}.{leaf}" for part in parts]
        return [f"{prefix}{self.stack.outer[module]}.{leaf}"]

    def name(self, ours: str) -> str:
        (name,) = self.names(ours)
        return name


XLM_ROBERTA = Layout(
    _BERT,
    {"encoder": "roberta."},
    {
        "lm_head.dense": "lm_head.dense",
        "lm_head.norm": "lm_head.layer_norm",
        "output_table": "lm_head.decoder.weight",
        "output_bias": "lm_head.bias",
    },
)
BERT = Layout(
    _BERT,
    {"encoder": "bert."},
    {
        "lm_head.dense": "cls.predictions.transform.dense",
        "lm_head.norm": "cls.predictions.transform.LayerNorm",
        "output_table": "cls.predictions.decoder.weight",
        "output_bias": "cls.predictions.bias",
    },
)
BERT_PAIR = Layout(
    _BERT,
    {"encoder": "encoder.", "decoder": "decoder.bert."},
    {"output_table": "decoder.lm_head.decoder.weight", "output_bias": "decoder.lm_head.bias"},
)
XLM = Layout(
    _XLM,
    {"encoder": "transformer."},
    {"output_table": "pred_layer.proj.weight", "output_bias": "pred_layer.proj.bias"},
)
# Marian, M2M-100, Pegasus, mBART and Blenderbot have BART's names.
BART = Layout(
    _BART,
    {"encoder": "model.encoder.", "decoder": "model.decoder."},
    {
        "shared_table": "model.shared.weight",
        "output_table": "lm_head.weight",
        "output_bias": "final_logits_bias",
    },
)

# Of config.json's keys, by our `model.*` key. Where there are two, they must agree.
BERT_SHAPE: Names = {
    "width": ("hidden_size",),
    "heads": ("num_attention_heads",),
    "feed_forward_width": ("intermediate_size",),
    "encoder_layers": ("num_hidden_layers",),
    "activation": ("hidden_act",),
    "norm_eps": ("layer_norm_eps",),
    "max_positions": ("max_position_embeddings",),
    "dropout": ("hidden_dropout_prob",),
}
BART_SHAPE: Names = {
    "width": ("d_model",),
    "heads": ("encoder_attention_heads", "decoder_attention_heads"),
    "feed_forward_width": ("encoder_ffn_dim", "decoder_ffn_dim"),
    "encoder_layers": ("encoder_layers",),
    "decoder_layers": ("decoder_layers",),
    "activation": ("activation_function",),
    "max_positions": ("max_position_embeddings",),
    "scale_embeddings": ("scale_embedding",),
    "dropout": ("dropout",),
}
XLM_SHAPE: Names = {
    "width": ("emb_dim",),
    "heads": ("n_heads",),
    "encoder_layers": ("n_layers",),
    "norm_eps": ("layer_norm_eps",),
    "max_positions": ("max_position_embeddings",),
    "dropout": ("dropout",),
}
