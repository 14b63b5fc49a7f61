"""Our weights as the plain tables that other tools have."""

import torch
from torch import Tensor

from dstrain.model.layers import sinusoids
from dstrain.model.transformer import Stack, Transformer


def input_table(model: Transformer, stack: str, language: str) -> Tensor:
    """Other tools have no language embeddings, so each token takes in its side's."""
    tokens, settings = model.tokens if stack == "encoder" else model.output_tokens, model.settings
    if not settings.language_embeddings:
        return tokens.weight.detach()
    row: Tensor = getattr(model, stack).languages.weight[model.language_id(language)]
    return tokens.weight + row / (settings.width**0.5 if settings.scale_embeddings else 1)


def position_table(stack: Stack) -> Tensor:
    if stack.settings.positions == "learned":
        return stack.positions.weight.detach()
    return sinusoids(torch.arange(stack.settings.max_positions), stack.settings)


def or_zeros(bias: Tensor | None, size: int) -> Tensor:
    return torch.zeros(size) if bias is None else bias.clone()
