"""Starting a model from trained weights: a language model's, or another translation model's."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dstrain.base.errors import UserError
from dstrain.base.messages import log
from dstrain.config.model import ModelSettings
from dstrain.data.tokenizer import Tokenizer
from dstrain.model.stored import ModelConfig, StoredModel
from dstrain.model.transformer import Transformer

# These change what a weight means, even where its shape is the same.
_MUST_MATCH = (
    "width",
    "heads",
    "feed_forward_width",
    "activation",
    "norm_position",
    "norm_eps",
    "qk_norm",
    "bias",
    "positions",
    "scale_embeddings",
    "embedding_norm",
)
# A new decoder over an encoder is shallow, like that of our other recipes.
_NEW_DECODER_LAYERS = 2


def inherited_shape(parents: Mapping[str, ModelSettings], has_decoder: bool) -> dict[str, Any]:
    """The `model.*` keys of a child that is built like the parents of its stacks."""
    encoder = parents.get("encoder") or parents["decoder"]
    decoder = parents.get("decoder") or encoder
    translator = next((each for each in (decoder, encoder) if each.decoder_layers), None)
    shape = (translator or encoder).model_dump(exclude={"dropout", "attention_dropout", "init"})
    depth = (decoder.decoder_layers or _NEW_DECODER_LAYERS) * has_decoder
    return shape | {"encoder_layers": encoder.encoder_layers, "decoder_layers": depth}


def check_settings(parent: ModelSettings, child: ModelSettings, name: str) -> None:
    are_parallel = child.length_head and parent.length_head
    has_tables = child.positions == "learned" or are_parallel
    keys = _MUST_MATCH + ("max_positions",) * has_tables + ("left_to_right",) * are_parallel
    keys += ("language_embeddings",) * parent.language_embeddings
    theirs, ours = parent.model_dump(), child.model_dump()
    if differing := [
        f"model.{key}={theirs[key]}, not {ours[key]}" for key in keys if theirs[key] != ours[key]
    ]:
        raise UserError(
            f"{name} has {'; '.join(differing)}. Use a recipe that matches it, or set those keys."
        )


def check_parents(
    parents: Mapping[str, ModelConfig], child: ModelConfig, names: Mapping[str, str]
) -> None:
    """Refuse a parent whose weights would be wrong in the child's stack that it fills."""
    for stack, parent in parents.items():
        name, languages = names[stack], languages_of(child, stack)
        check_settings(parent.model, child.model, name)
        is_pretrained_for_it = child.model.decoder_layers and not parent.model.decoder_layers
        if is_pretrained_for_it and (unseen := set(languages) - set(parent.languages)):
            raise UserError(
                f"{name} was pretrained on {' and '.join(parent.languages)}, but the {stack} needs "
                f"{min(unseen)}. Give --init-{stack} a model that has seen {min(unseen)}."
            )


def languages_of(model: ModelConfig, stack: str) -> list[str]:
    """Those that the stack reads. They share one vocabulary."""
    side = 1 if stack == "decoder" else 0
    return list(dict.fromkeys(each[side] for each in model.directions or [])) or model.languages


def chosen_layers(available: int, wanted: int) -> list[int]:
    """Evenly spaced, with the first and the last; a deeper stack takes all, from the bottom."""
    if wanted >= available:
        return list(range(available))
    return [int(index * (available - 1) / max(wanted - 1, 1) + 0.5) for index in range(wanted)]


def matched_weights(donor: Transformer, child: Transformer, stack: str) -> dict[str, str]:
    """For each tensor of the child's `stack` that the donor can fill, its name in the donor."""
    donor_stack = stack if donor.settings.decoder_layers else "encoder"
    layers = chosen_layers(
        len(getattr(donor, donor_stack).layers), len(getattr(child, stack).layers)
    )
    theirs, ours = dict(donor.named_parameters()), dict(child.named_parameters())

    origins = {_table_name(child, stack): _table_name(donor, donor_stack)}
    if stack == "decoder" or not child.settings.decoder_layers:
        origins["output_bias"] = "output_bias"
    if stack == "encoder":
        origins["lengths.weight"] = "lengths.weight"
    origins |= {name: name for name in ours if name.startswith("lm_head.")}
    for name in ours:
        if match := re.fullmatch(rf"{stack}\.layers\.(\d+)\.(.+)", name):
            if int(match[1]) < len(layers):
                origins[name] = f"{donor_stack}.layers.{layers[int(match[1])]}.{match[2]}"
        elif name.startswith(f"{stack}."):
            origins[name] = donor_stack + name.removeprefix(stack)
    if _has_new_norms(donor, child, stack):
        # Cross-attention's norm takes over the trained one before it, which keeps the function.
        last = f"decoder.layers.{len(child.decoder.layers) - 1}.feed_forward_norm"
        origins = {
            name.replace("self_attention_norm", "cross_attention_norm"): origin
            for name, origin in origins.items()
            if origin in theirs and not name.startswith(last)
        }
    return {name: origin for name, origin in origins.items() if name in ours and origin in theirs}


def _has_new_norms(donor: Transformer, child: Transformer, stack: str) -> bool:
    """Whether a post-norm encoder becomes a decoder. The papers' schemes just copy its norms."""
    is_ours = child.settings.init in ("zero_output", "copying")
    is_converted = stack == "decoder" and not donor.settings.decoder_layers
    return is_ours and is_converted and child.settings.norm_position == "post"


@torch.no_grad()
def copy_stack(parent: StoredModel, child: StoredModel, stack: str) -> list[str]:
    """Fill the child's `stack`. Returns the names of the tensors copied."""
    origins = matched_weights(parent.transformer, child.transformer, stack)
    theirs, ours = (dict(each.transformer.named_parameters()) for each in (parent, child))
    old, new = (each.vocabularies[languages_of(each.config, stack)[0]] for each in (parent, child))
    is_respelt = old.fingerprint != new.fingerprint
    if is_respelt:
        log.info("The %s has other pieces than its parent. They are matched by spelling.", stack)
    for name, origin in origins.items():
        if name.endswith(".languages.weight"):
            languages = parent.config.languages, child.config.languages
            _copy_languages(theirs[origin], ours[name], *languages)
        elif is_respelt and name.endswith(("tokens.weight", "output_bias")):
            ours[name].copy_(respelt(theirs[origin], old, new))
        else:
            ours[name].copy_(theirs[origin])
    if (added := f"{stack}.languages.weight") in ours.keys() - origins.keys():
        ours[added].zero_()
    if _has_new_norms(parent.transformer, child.transformer, stack):
        # An encoder's table is too small or too large to give logits without its head.
        table, last = child.transformer.output_tokens.weight, child.transformer.decoder.layers[-1]
        last.get_parameter("feed_forward_norm.weight").div_(table.std() * table.shape[1] ** 0.5)
    return list(origins)


def respelt(table: Tensor, old: Tokenizer, new: Tokenizer) -> Tensor:
    """Rows for the `new` pieces: each one's own, or the mean of the old ones that spell it."""
    known = {piece: [row] for row, piece in enumerate(old.pieces(range(len(old))))}
    pieces = new.pieces(range(len(new)))
    spelt = old.encode(new.decode([[row] for row in range(len(new))])).to_lists()
    rows = [
        known.get(piece) or ids or [old.special.unknown]
        for piece, ids in zip(pieces, spelt, strict=True)
    ]
    for ours, theirs in zip(new.special, old.special, strict=True):
        rows[ours] = [theirs]
    return torch.stack([table[ids].mean(0) for ids in rows])


def _table_name(model: Transformer, stack: str) -> str:
    return (
        "decoder_tokens.weight" if stack == "decoder" and model.decoder_tokens else "tokens.weight"
    )


def _copy_languages(
    theirs: Tensor, ours: Tensor, their_languages: list[str], our_languages: list[str]
) -> None:
    for row, language in enumerate(our_languages):
        if language in their_languages:
            ours[row] = theirs[their_languages.index(language)]
