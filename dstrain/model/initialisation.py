"""The starting weights of each architecture."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dstrain.model.layers import CrossAttention
from dstrain.model.transformer import Transformer

_COPYING_GAIN = 4


class WithoutInitialising(TorchFunctionMode):
    """For weights that are about to be loaded: drawing a public model's would take seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def initialise(model: Transformer, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    scheme, width = model.settings.init, model.settings.width
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding):
            std = 0.02 if scheme == "bert" else width**-0.5
            module.weight.normal_(std=std, generator=generator)
            if name.endswith("tokens"):
                module.weight[model.special.pad] = 0
        elif isinstance(module, nn.Linear):
            _initialise_linear(module, name.rpartition(".")[2], scheme, generator)
    last_norm = (model.decoder if model.settings.decoder_layers else model.encoder).final_norm
    signs = torch.ones(width)
    if scheme in ("zero_output", "copying") and isinstance(last_norm, nn.LayerNorm):
        # Layers start as the identity, so with a tied table each token would predict itself with
        # a logit of sqrt(width). Alternating signs cancel that.
        signs[::2] = -1
        last_norm.weight.copy_(signs)
    for module in model.modules():
        if scheme == "copying" and isinstance(module, CrossAttention):
            _start_as_copying(module, signs, generator)


def _start_as_copying(attention: CrossAttention, signs: Tensor, generator: torch.Generator) -> None:
    """Look for source tokens like this one, and raise the logits of what is found."""
    keys, values = attention.key_value.weight.chunk(2)
    keys.copy_(attention.query.weight)
    nn.init.orthogonal_(values, generator=generator)
    attention.output.weight.copy_(_COPYING_GAIN * signs[:, None] * values.T)


def _initialise_linear(
    linear: nn.Linear, role: str, scheme: str, generator: torch.Generator
) -> None:
    bound = linear.in_features**-0.5
    is_projection = role in ("query_key_value", "query", "key_value")
    if scheme == "xlm":
        linear.weight.uniform_(-bound, bound, generator=generator)
    elif scheme == "xavier" or (scheme == "bert" and is_projection):
        # Cross-attention's projections are parts of one matrix in the original models.
        outputs = 3 * linear.in_features if is_projection else linear.out_features
        limit = (6 / (linear.in_features + outputs)) ** 0.5
        linear.weight.uniform_(-limit, limit, generator=generator)
    elif scheme == "bert":
        linear.weight.normal_(std=0.02, generator=generator)
    elif role == "output":
        linear.weight.zero_()
    else:
        linear.weight.normal_(std=bound, generator=generator)
    if linear.bias is not None:
        spread = bound if scheme == "xlm" else 0.0
        linear.bias.uniform_(-spread, spread, generator=generator)
