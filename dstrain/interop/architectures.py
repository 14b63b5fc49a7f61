"""Which of transformers' architectures has a model's shape, and its config.json."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dstrain.base.errors import UserError
from dstrain.interop import layouts
from dstrain.model.transformer import Transformer


class Architecture(NamedTuple):
    """`needs` has the values that it allows, by `model.*` key."""

    name: str
    model_type: str
    layout: layouts.Layout
    needs: Mapping[str, tuple[Any, ...]]
    has_position_table: bool = True
    allows_two_vocabularies: bool = False

    def first_position(self, pad: int) -> int:
        """The row of its position table that a first token has."""
        return {"xlm-roberta": pad + 1, "mbart": 2}.get(self.model_type, 0)


# M2M-100 counts positions from the one after its padding id, and ours start at 2.
_M2M_PAD = 1
_COMMON = {"qk_norm": (False,), "activation": ("relu", "gelu", "silu")}
_TABLES = ("learned", "sinusoidal", "fairseq")
_LIKE_BERT = _COMMON | {"norm_position": ("post",), "embedding_norm": (True,), "positions": _TABLES}


def _like_bart(
    name: str, model_type: str, norms: str, positions: str, embedding_norm: bool = False
) -> Architecture:
    needs = _COMMON | {
        "norm_position": (norms,),
        "embedding_norm": (embedding_norm,),
        "positions": (positions,),
        "norm_eps": (1e-5,),
        "output_bias": (False,) if model_type == "m2m_100" else (False, True),
    }
    has_table, is_marian = model_type not in ("marian", "m2m_100"), model_type == "marian"
    return Architecture(name, model_type, layouts.BART, needs, has_table, is_marian)


_TRANSLATORS = [
    _like_bart("MarianMTModel", "marian", "post", "sinusoidal"),
    _like_bart("M2M100ForConditionalGeneration", "m2m_100", "pre", "fairseq"),
    _like_bart("PegasusForConditionalGeneration", "pegasus", "pre", "sinusoidal"),
    _like_bart("BlenderbotForConditionalGeneration", "blenderbot", "pre", "learned"),
    _like_bart("MBartForConditionalGeneration", "mbart", "pre", "learned", embedding_norm=True),
    Architecture(
        "EncoderDecoderModel", "encoder-decoder", layouts.BERT_PAIR, _LIKE_BERT, True, True
    ),
]


def _language_models(width: int) -> list[Architecture]:
    xlm = {"lm_head": (False,), "activation": ("relu", "gelu"), "feed_forward_width": (4 * width,)}
    roberta = _LIKE_BERT | {"lm_head": (True,)}
    return [
        Architecture("XLMRobertaForMaskedLM", "xlm-roberta", layouts.XLM_ROBERTA, roberta),
        Architecture("XLMWithLMHeadModel", "xlm", layouts.XLM, _LIKE_BERT | xlm),
    ]


def choose_architecture(model: Transformer, has_two_vocabularies: bool, name: str) -> Architecture:
    def obstacles(architecture: Architecture) -> list[str]:
        values = model.settings.model_dump()
        found = [
            f"model.{key}={str(values[key]).lower()}"
            for key, allowed in architecture.needs.items()
            if values[key] not in allowed
        ]
        if has_two_vocabularies and not architecture.allows_two_vocabularies:
            found.append("two vocabularies")
        if architecture.model_type == "m2m_100" and _M2M_PAD not in model.special.never_output:
            found.append(f"a piece with the id {_M2M_PAD}")
        return found

    is_translator = model.settings.decoder_layers
    offered = _TRANSLATORS if is_translator else _language_models(model.settings.width)
    nearest = min(offered, key=lambda architecture: len(obstacles(architecture)))
    if found := obstacles(nearest):
        remedy = " Use --to ctranslate2, which takes every shape." if is_translator else ""
        raise UserError(
            f"transformers has no model of the shape of {name}: the nearest, {nearest.name}, "
            f"does not allow {' or '.join(found)}.{remedy}"
        )
    return nearest


def configuration(
    architecture: Architecture, model: Transformer, is_shared: bool, is_tied: bool
) -> dict[str, Any]:
    """`is_shared`: both stacks read one table. `is_tied`: the last one's gives the logits."""
    settings, special = model.settings, model.special
    values = settings.model_dump()
    if architecture.model_type == "xlm-roberta":
        values["max_positions"] += architecture.first_position(special.pad)

    def shaped(shape: layouts.Names, **changes: Any) -> dict[str, Any]:
        return {key: (values | changes)[ours] for ours, keys in shape.items() for key in keys}

    common = {
        "vocab_size": model.tokens.num_embeddings,
        "pad_token_id": special.pad,
        "bos_token_id": special.start,
        "eos_token_id": special.end,
        "tie_word_embeddings": is_tied,
    }
    attention_dropout = settings.dropout * settings.attention_dropout
    bert = shaped(layouts.BERT_SHAPE) | {"attention_probs_dropout_prob": attention_dropout}
    outputs = model.output_tokens.num_embeddings
    decoding = {"is_encoder_decoder": True, "decoder_start_token_id": special.start}
    match architecture.model_type:
        case "xlm-roberta":
            own = bert | {"type_vocab_size": 1}
        case "xlm":
            own = shaped(layouts.XLM_SHAPE) | {
                "gelu_activation": settings.activation == "gelu",
                "attention_dropout": attention_dropout,
                "unk_index": special.unknown,
                "mask_index": special.mask,
                "mask_token_id": special.mask,
            }
        case "encoder-decoder":
            # Unlike BERT itself, this has no token types and nothing before its logits.
            encoder = common | bert | {"model_type": "bert-generation"}
            decoder = encoder | {"is_decoder": True, "add_cross_attention": True}
            decoder |= {"num_hidden_layers": settings.decoder_layers, "vocab_size": outputs}
            own = decoding | {"encoder": encoder, "decoder": decoder, "vocab_size": outputs}
        case kind:
            own = shaped(layouts.BART_SHAPE) | decoding | {"attention_dropout": attention_dropout}
            own |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
            if kind == "marian":
                own |= {
                    "share_encoder_decoder_embeddings": is_shared,
                    "decoder_vocab_size": outputs,
                }
            own |= (
                {"pad_token_id": _M2M_PAD} if kind == "m2m_100" else {"forced_eos_token_id": None}
            )
    names = {"architectures": [architecture.name], "model_type": architecture.model_type}
    return names | common | own
