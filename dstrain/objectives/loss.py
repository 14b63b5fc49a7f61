"""The output layer and its cross-entropy, in chunks: the tokens x vocabulary table never exists."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# The label of a spare place. Spare places follow all real ones.
IGNORED = -1
# A CPU chunk should stay in cache; a GPU chunk should hide its kernel launches.
_CHUNK_LOGITS = {"cpu": 1 << 21, "cuda": 1 << 27}
# Fewer rows would not repay reading the whole table.
_MIN_CHUNK_ROWS = 512
# A CPU compiles and keeps a half-precision kernel for each shape: 1.5 MB for every label count.
_ROW_STEP = 64

CrossEntropy = Callable[[Tensor, Tensor, float, float], tuple[Tensor, Tensor, Tensor]]


def perplexity(nll: float) -> float:
    return math.exp(min(nll, 700))


def chunk_rows(vocabulary_size: int, device: torch.device) -> int:
    return max(
        _MIN_CHUNK_ROWS, _CHUNK_LOGITS[device.type] // vocabulary_size // _ROW_STEP * _ROW_STEP
    )


def cross_entropy(
    logits: Tensor, labels: Tensor, smoothing: float, agreement: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's smoothed loss, its plain one, and the former's gradient. `logits` are spent.

    With `agreement`, rows come in twos, and each adds that times its KL divergence to the other.
    """
    is_fused, size = torch.compiler.is_compiling(), logits.shape[1]
    table = logits.to(torch.promote_types(logits.dtype, torch.float32))
    # Unless the compiler fuses them, passes that overwrite one table spare much traffic.
    table = table.log_softmax(-1) if is_fused else torch.log_softmax(table, -1, out=table)
    nll = -table.gather(1, labels[:, None])[:, 0]
    loss = (1 - smoothing) * nll - smoothing * table.mean(-1) if smoothing else nll.clone()
    if agreement:
        gaps = _from_partner(table)
        chances = table.exp_()
        divergence = gaps.mul_(chances).sum(1, keepdim=True)
        loss += agreement * divergence[:, 0]
        gaps.addcmul_(chances, divergence, value=-1).add_(_from_partner(chances))
        grad = chances.add_(gaps, alpha=agreement)
    else:
        grad = table.exp_()
    if smoothing:
        grad.sub_(smoothing / size)
    if is_fused:
        grad -= (1 - smoothing) * (torch.arange(size, device=labels.device) == labels[:, None])
    else:
        grad.scatter_add_(1, labels[:, None], grad.new_full((len(labels), 1), smoothing - 1))
    return loss, nll, grad.to(logits.dtype)


def _from_partner(rows: Tensor) -> Tensor:
    """Each row minus the other of its two."""
    twos = rows.unflatten(0, (-1, 2))
    return twos.flip(1).neg_().add_(twos).flatten(0, 1)


class OutputLoss:
    def __init__(self, smoothing: float) -> None:
        self.smoothing = smoothing

    # An attribute, so that a compiled one can take its place.
    cross_entropy: CrossEntropy = staticmethod(cross_entropy)

    def __call__(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        agreement: float = 0.0,
    ) -> dict[str, Tensor]:
        """Sums: the smoothed `loss`, the plain `nll` and, in evaluation, `correct`."""
        kind = hidden.device.type
        if torch.is_autocast_enabled(kind):
            dtype = torch.get_autocast_dtype(kind)
            hidden, weight = hidden.to(dtype), weight.to(dtype)
            bias = None if bias is None else bias.to(dtype)
        learns = torch.is_grad_enabled()
        with torch.autocast(kind, enabled=False):
            loss, nll, correct = _EarlyGradients.apply(
                hidden, weight, bias, labels, learns, self, agreement
            )
        return {"loss": loss, "nll": nll} | ({} if learns else {"correct": correct})


class _EarlyGradients(torch.autograd.Function):
    """Computes gradients during the forward pass, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor,
        learns: bool, loss: OutputLoss, agreement: float,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        inputs = hidden, weight, bias, labels, loss.smoothing, agreement, learns
        if hidden.is_cpu and loss.cross_entropy is cross_entropy:
            sums, *ctx.grads = _for_real_labels(*inputs)
        else:
            sums, *ctx.grads = _in_chunks(*inputs, loss.cross_entropy)
        total, nll, correct = (each.clone() for each in sums)
        ctx.mark_non_differentiable(nll, correct)
        return total, nll, correct

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = zip(ctx.grads, ctx.needs_input_grad, strict=False), None
        scaled = (grad.mul_(output_grads[0]) if is_needed else None for grad, is_needed in grads)
        return *scaled, None, None, None, None


@torch.library.custom_op("dstrain::output_loss", mutates_args=())
def _for_real_labels(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float,
    agreement: float, learns: bool,
) -> list[Tensor]:  # fmt: skip
    """A CPU can count its labels at no cost, and skip the spare places."""
    count = int((labels != IGNORED).sum())
    inputs = hidden[:count], weight, bias, labels[:count], smoothing, agreement, learns
    sums, hidden_grad, *others = _in_chunks(*inputs, cross_entropy)
    return [sums, F.pad(hidden_grad, (0, 0, 0, len(labels) - count)), *others]


def _in_chunks(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float,
    agreement: float, learns: bool, of_chunk: CrossEntropy,
) -> list[Tensor]:  # fmt: skip
    """The sums of loss, nll and right guesses, then the gradients of hidden, weight and bias."""
    count, exact = len(labels), torch.promote_types(hidden.dtype, torch.float32)
    rows, step = chunk_rows(len(weight), hidden.device), _ROW_STEP
    if of_chunk is not cross_entropy:
        # Chunks of one size share their compiled code.
        rows = step = -(-count // (_ROW_STEP * -(-count // rows))) * _ROW_STEP
    labels = F.pad(labels, (0, -count % step), value=IGNORED)
    is_real, labels = (labels != IGNORED).to(hidden.dtype), labels.clamp(min=0).long()
    # A row of zeros adds nothing to the weight's gradient.
    hidden = F.pad(hidden, (0, 0, 0, -count % step)) * is_real[:, None]
    sums, hidden_grad = hidden.new_zeros(3, dtype=exact), torch.zeros_like(hidden)
    weight_grad = weight.new_zeros(weight.shape if learns else 0, dtype=exact)
    bias_grad = weight.new_zeros(len(weight), dtype=exact)
    for start in range(0, len(labels), rows):
        chunk = slice(start, start + rows)
        logits = F.linear(hidden[chunk], weight, bias)
        if not learns:
            sums[2] += ((logits.argmax(-1) == labels[chunk]) * is_real[chunk].to(exact)).sum()
        loss, nll, grad = of_chunk(logits, labels[chunk], smoothing, agreement)
        sums[:2] += (torch.stack([loss, nll]) * is_real[chunk]).sum(1)
        if not learns:
            continue
        if bias is not None:
            bias_grad += is_real[chunk] @ grad
        if grad.dtype == exact:
            weight_grad.addmm_(grad.T, hidden[chunk])
        else:
            weight_grad += grad.T @ hidden[chunk]
        torch.mm(grad, weight, out=hidden_grad[chunk])
    return [sums, hidden_grad.mul_(is_real[:, None])[:count], weight_grad, bias_grad]
