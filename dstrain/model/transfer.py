"""Starting a model from trained weights: a language model's, or another translation model's."""

import re

import torch
from torch import Tensor

from dstrain.base.errors import UserError
from dstrain.config.model import ModelSettings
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
    "language_embeddings",
)


def check_settings(parent: ModelSettings, child: ModelSettings, name: str) -> None:
    are_parallel = child.length_head and parent.length_head
    has_tables = child.positions == "learned" or are_parallel
    keys = _MUST_MATCH + ("max_positions",) * has_tables + ("left_to_right",) * are_parallel
    theirs, ours = parent.model_dump(), child.model_dump()
    if differing := [
        f"model.{key}={theirs[key]}, not {ours[key]}" for key in keys if theirs[key] != ours[key]
    ]:
        raise UserError(
            f"{name} has {'; '.join(differing)}. Use a recipe that matches it, or set those keys."
        )


def check_parent(parent: ModelConfig, child: ModelConfig, stack: str, name: str) -> None:
    """Refuse a parent whose weights would be wrong in the child's `stack`."""
    check_settings(parent.model, child.model, name)
    side = -1 if stack == "decoder" else 0
    language = child.languages[side]
    if (
        child.model.decoder_layers
        and not parent.model.decoder_layers
        and language not in parent.languages
    ):
        raise UserError(
            f"{name} was pretrained on {' and '.join(parent.languages)}, but the {stack} needs "
            f"{language}. Give --init-{stack} a model that has seen {language}."
        )
    if (
        parent.vocabularies[parent.languages[side]].fingerprint
        != child.vocabularies[language].fingerprint
    ):
        raise UserError(
            f"{name} has another vocabulary than this corpus has for {language}. "
            f"Prepare the corpus with --vocab {name}."
        )


def chosen_layers(available: int, wanted: int) -> list[int]:
    """Evenly spaced, with the first and the last; a deeper stack takes all, from the bottom."""
    if wanted >= available:
        return list(range(available))
    return [int(index * (available - 1) / max(wanted - 1, 1) + 0.5) for index in range(wanted)]


@torch.no_grad()
def copy_stack(
    parent: StoredModel, child: Transformer, child_languages: list[str], stack: str
) -> dict[str, str]:
    """Fill the child's `stack`. Returns, for each tensor copied, its name in the parent."""
    donor = parent.transformer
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
    for name in ours:
        if match := re.fullmatch(rf"{stack}\.layers\.(\d+)\.(.+)", name):
            if int(match[1]) < len(layers):
                origins[name] = f"{donor_stack}.layers.{layers[int(match[1])]}.{match[2]}"
        elif name.startswith(f"{stack}."):
            origins[name] = donor_stack + name.removeprefix(stack)
    origins = {
        name: origin for name, origin in origins.items() if name in ours and origin in theirs
    }
    for name, origin in origins.items():
        if name.endswith(".languages.weight"):
            _copy_languages(theirs[origin], parent.config.languages, ours[name], child_languages)
        else:
            ours[name].copy_(theirs[origin])
    return origins


def _table_name(model: Transformer, stack: str) -> str:
    return (
        "decoder_tokens.weight" if stack == "decoder" and model.decoder_tokens else "tokens.weight"
    )


def _copy_languages(
    theirs: Tensor, their_languages: list[str], ours: Tensor, our_languages: list[str]
) -> None:
    for row, language in enumerate(our_languages):
        if language in their_languages:
            ours[row] = theirs[their_languages.index(language)]
