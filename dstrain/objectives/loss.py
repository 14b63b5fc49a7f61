"""The output layer and its cross-entropy, in chunks: the tokens x vocabulary table never exists."""

from typing import Any

import torch
from torch import Tensor

# A CPU chunk should stay in cache; a GPU chunk should hide its kernel launches.
_CHUNK_LOGITS = {"cpu": 1 << 21, "cuda": 1 << 27}
# Fewer rows would not repay reading the whole table.
_MIN_CHUNK_ROWS = 512
# A CPU compiles and keeps a half-precision kernel for each shape: 1.5 MB for every label count.
_ROW_STEP = 64


def chunk_rows(vocabulary_size: int, device: torch.device) -> int:
    return max(
        _MIN_CHUNK_ROWS, _CHUNK_LOGITS[device.type] // vocabulary_size // _ROW_STEP * _ROW_STEP
    )


def output_losses(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float
) -> dict[str, Tensor]:
    """Sums over `labels`: the smoothed `loss`, the plain `nll` and, in evaluation, `correct`."""
    kind = hidden.device.type
    if torch.is_autocast_enabled(kind):
        dtype = torch.get_autocast_dtype(kind)
        hidden, weight = hidden.to(dtype), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
    learns = torch.is_grad_enabled()
    with torch.autocast(kind, enabled=False):
        loss, nll, correct = _OutputLoss.apply(hidden, weight, bias, labels, smoothing, learns)
    return {"loss": loss, "nll": nll} | ({} if learns else {"correct": correct})


class _OutputLoss(torch.autograd.Function):
    """Computes gradients during the forward pass, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        smoothing: float,
        learns: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        exact = torch.promote_types(hidden.dtype, torch.float32)
        nll, uniform, correct = (hidden.new_zeros((), dtype=exact) for _ in range(3))
        hidden = torch.nn.functional.pad(hidden, (0, 0, 0, -len(labels) % _ROW_STEP))
        hidden_grad = torch.empty_like(hidden)
        weight_grad = torch.zeros_like(weight, dtype=exact) if learns else None
        bias_grad = None if bias is None else torch.zeros_like(bias, dtype=exact)
        rows = chunk_rows(len(weight), hidden.device)
        # One table, overwritten by every chunk and every operation on it, spares much traffic.
        table = hidden.new_empty(min(rows, len(hidden)), len(weight))
        for start in range(0, len(labels), rows):
            chunk = slice(start, start + rows)
            wanted = labels[chunk, None]
            # Rows of padding stay zero, so they add nothing to the gradients.
            padded = torch.mm(hidden[chunk], weight.T, out=table[: len(hidden[chunk])])
            logits = padded[: len(wanted)].to(exact)
            if bias is not None:
                logits += bias
            log_probabilities = torch.log_softmax(logits, -1, out=logits)
            nll -= log_probabilities.gather(1, wanted).sum()
            if smoothing:
                uniform -= log_probabilities.sum() / len(weight)
            if weight_grad is None:
                correct += (logits.argmax(-1, keepdim=True) == wanted).sum()
                continue
            grad = log_probabilities.exp_()
            if smoothing:
                grad -= smoothing / len(weight)
            grad.scatter_add_(1, wanted, grad.new_full(wanted.shape, smoothing - 1))
            if bias_grad is not None:
                bias_grad += grad.sum(0)
            if padded.dtype == exact:
                weight_grad.addmm_(padded.T, hidden[chunk])
            else:
                padded[: len(wanted)] = grad
                weight_grad += padded.T @ hidden[chunk]
            torch.mm(padded, weight, out=hidden_grad[chunk])
        ctx.grads = hidden_grad[: len(labels)], weight_grad, bias_grad
        loss = (1 - smoothing) * nll + smoothing * uniform
        ctx.mark_non_differentiable(nll, correct)
        return loss, nll, correct

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None
        scaled = (None if grad is None else grad.mul_(output_grads[0]) for grad in grads)
        return *scaled, None, None, None
