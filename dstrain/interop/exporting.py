"""Our model as a folder that transformers loads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from dstrain.base.files import write_json
from dstrain.base.languages import Direction
from dstrain.interop.architectures import Architecture, configuration
from dstrain.interop.exported_tokenizers import write_tokenizer
from dstrain.interop.foreign_vocabularies import MARIAN_TAG
from dstrain.interop.hub import CARD, CONFIG, WEIGHTS
from dstrain.interop.layouts import BART, Layout
from dstrain.interop.tables import input_table, or_zeros, position_table
from dstrain.model.stored import StoredModel, save_tensors
from dstrain.model.transformer import Transformer


@torch.no_grad()
def write_transformers(
    architecture: Architecture, stored: StoredModel, direction: Direction, folder: Path, dtype: str
) -> None:
    """A language model's `direction` has its language on both sides."""
    model, layout = stored.transformer, architecture.layout
    tables = {
        stack: input_table(model, stack, language)
        for stack, language in zip(layout.prefixes, direction, strict=False)
    }
    if model.settings.scale_embeddings and layout is not BART:
        tables = {stack: table * model.settings.width**0.5 for stack, table in tables.items()}
    (last_piece,) = stored.vocabularies[direction.source].pieces([len(tables["encoder"]) - 1])
    if model.settings.source_start_token and MARIAN_TAG.fullmatch(last_piece):
        # Here the start token has stood for the tag that chooses the target.
        tables["encoder"] = tables["encoder"].clone()
        tables["encoder"][-1] = tables["encoder"][model.special.start]

    output = model.output_tokens.weight
    is_tied = torch.equal(list(tables.values())[-1], output)
    is_shared = layout is BART and is_tied and torch.equal(*tables.values())
    if layout is BART and architecture.model_type != "marian":
        # These tie all of their tables or none.
        is_tied = is_shared
    named = {f"{stack}.tokens.weight": table for stack, table in tables.items() if not is_shared}
    if is_shared or (layout is BART and architecture.model_type != "marian"):
        named["shared_table"] = output
    if not is_tied:
        named["output_table"] = output
    tensors = {layout.name(name): table for name, table in named.items()}
    tensors |= _output_bias(model, architecture, is_tied)
    tensors |= _positions(model, architecture)
    tensors |= _layers(model, layout)

    precision = getattr(torch, dtype)
    copies = {name: tensor.to(precision, copy=True) for name, tensor in tensors.items()}
    save_tensors(copies, folder / WEIGHTS, {"format": "pt"})
    config = configuration(architecture, model, is_shared, is_tied)
    write_json(folder / CONFIG, config | {"dtype": dtype})
    if model.settings.decoder_layers:
        write_json(folder / "generation_config.json", _generation(model, direction.target))
    write_tokenizer(stored, direction, architecture.model_type, folder)
    (folder / CARD).write_text(_card(stored, direction), "utf-8")


def _layers(model: Transformer, layout: Layout) -> Iterator[tuple[str, Tensor]]:
    for path, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.LayerNorm):
            bias = or_zeros(module.bias, len(module.weight))
            for leaf, tensor in (("weight", module.weight), ("bias", bias)):
                names = layout.names(f"{path}.{leaf}")
                yield from zip(names, tensor.chunk(len(names)), strict=True)


def _positions(model: Transformer, architecture: Architecture) -> Iterator[tuple[str, Tensor]]:
    layout, unused = architecture.layout, architecture.first_position(model.special.pad)
    for stack in layout.prefixes if architecture.has_position_table else ():
        table = nn.functional.pad(position_table(getattr(model, stack)), (0, 0, unused, 0))
        yield layout.name(f"{stack}.positions.weight"), table
    if architecture.model_type == "xlm-roberta":
        yield layout.name("encoder.token_types.weight"), torch.zeros(1, model.settings.width)


def _output_bias(
    model: Transformer, architecture: Architecture, is_tied: bool
) -> dict[str, Tensor]:
    layout, bias = architecture.layout, or_zeros(model.output_bias, len(model.output_tokens.weight))
    if layout is BART:
        return (
            {} if architecture.model_type == "m2m_100" else {layout.name("output_bias"): bias[None]}
        )
    # BERT's output layer holds the bias a second time, and that tie goes with the table's.
    twin = layout.name("output_table").removesuffix("weight") + "bias"
    return dict.fromkeys([layout.name("output_bias")] + [twin] * (not is_tied), bias)


def _generation(model: Transformer, target: str) -> dict[str, Any]:
    """As our search: no special piece, and no empty translation."""
    special, forced = model.special, model.language_tokens.get(target)
    return {
        "decoder_start_token_id": special.start,
        "eos_token_id": special.end,
        "pad_token_id": special.pad,
        "forced_bos_token_id": forced,
        "suppress_tokens": special.never_output,
        "min_length": 2 + (forced is not None),
        "max_length": model.settings.max_positions,
    }


def _card(stored: StoredModel, direction: Direction) -> str:
    """It passes on the licences that the weights came with."""
    config = stored.config
    languages = list(dict.fromkeys(direction)) if config.model.language_embeddings else None
    metadata: dict[str, Any] = {"language": languages or config.languages}
    if len(licences := {origin.licence for origin in config.origins}) == 1 and all(licences):
        metadata["license"] = licences.pop()
    lines = [
        f"- {origin.name}, revision {origin.revision or 'unknown'}, "
        f"licence {origin.licence or 'not stated'}\n"
        for origin in config.origins
    ]
    descent = " Its weights descend from:\n\n" + "".join(lines) if lines else "\n"
    return f"---\n{yaml.safe_dump(metadata)}---\n\nExported by dstrain.{descent}"
