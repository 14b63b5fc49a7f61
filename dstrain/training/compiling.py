"""Whether to compile the model's layers."""

import torch

from dstrain.distributed import Ranks
from dstrain.messages import log
from dstrain.model.transformer import Transformer


def should_compile(model: Transformer, asked: bool | None, stage: int, ranks: Ranks) -> bool:
    """By default only on a GPU: on a CPU it costs a minute and gains nothing."""
    if not (ranks.device.type == "cuda" if asked is None else asked):
        return False
    if stage == 3:
        log.info("The layers are not compiled, as ZeRO-3 gathers weights inside each.")
        return False
    # DeepSpeed lays weights end to end, and kernels assume every layer's are aligned alike.
    if any(weight.numel() % 8 for weight in model.encoder.parameters()):
        log.info("The layers are not compiled, as a width is no multiple of 8.")
        return False
    # Ranks must agree, or their gradients would be ready, and reduced, in different orders.
    if failure := next(filter(None, ranks.gather(_compiler_failure(ranks.device))), None):
        log.warning("The layers are not compiled, as no compiler works here: %s", failure)
    return not failure


def _compiler_failure(device: torch.device) -> str | None:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
