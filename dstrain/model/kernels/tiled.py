"""Attention on a GPU, in Triton. A program takes one head of a tile of consecutive tokens.

A tile spans a few short sentences, and visits only the keys that any of its queries can see.
Scores are in units of log 2.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 32
_OPTIONS = {"num_warps": 2, "enable_fp_fusion": True}
# The narrowest operand of `tl.dot`.
_MIN_WIDTH = 16
_LOG2_E = tl.constexpr(1.4426950408889634)


def forward(
    query: Tensor, key: Tensor, value: Tensor, ranges: Tensor, inverse: Tensor, causal: bool,
    rate: Tensor | None, seed: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    output = query.new_empty(query.shape)
    normaliser = query.new_empty(query.shape[1], len(query), dtype=torch.float32)
    launch = _Launcher(query, key, value, causal, rate, seed)
    launch(_outputs, ranges, output, normaliser)
    return output, normaliser


def backward(
    query: Tensor, key: Tensor, value: Tensor, ranges: Tensor, inverse: Tensor, causal: bool,
    rate: Tensor | None, seed: Tensor | None, output: Tensor, normaliser: Tensor, grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    query_grad, key_grad, value_grad = (each.new_empty(each.shape) for each in (query, key, value))
    # Each query's output times its gradient: the first kernel leaves it for the second.
    shared = grad.contiguous(), normaliser, torch.empty_like(normaliser)
    launch = _Launcher(query, key, value, causal, rate, seed)
    launch(_query_grads, ranges, *shared, output, query_grad)
    launch(_key_value_grads, inverse, *shared, key_grad, value_grad)
    return query_grad, key_grad, value_grad


class _Launcher:
    def __init__(
        self, query: Tensor, key: Tensor, value: Tensor, causal: bool, rate: Tensor | None,
        seed: Tensor | None,
    ) -> None:  # fmt: skip
        self._heads, width = query.shape[1:]
        # A slice of a wider projection is read where it lies.
        inputs = [
            each if each.stride()[1:] == (width, 1) else each.contiguous()
            for each in (query, key, value)
        ]
        strides = [each.stride(0) for each in inputs]
        self._shared = (
            *inputs, *strides, len(query), len(key), width**-0.5, rate, seed, causal, width,
            max(_MIN_WIDTH, triton.next_power_of_2(width)), _TILE,
        )  # fmt: skip

    def __call__(self, kernel: Any, ranges: Tensor, *tensors: Tensor) -> None:
        grid = triton.cdiv(ranges.shape[1], _TILE), self._heads
        with torch.cuda.device_of(ranges):
            kernel[grid](ranges.contiguous(), *tensors, *self._shared, **_OPTIONS)


# Counts change with every batch of a search, and must not cause a new build.
_kernel = triton.jit(do_not_specialize=["query_count", "key_count"])


@triton.jit
def _my_tile(ranges, count, TILE: tl.constexpr):
    """This program's tokens, their ranges, and the span that covers all those ranges."""
    tokens = tl.program_id(0) * TILE + tl.arange(0, TILE)
    starts = tl.load(ranges + tokens, tokens < count, 0)
    stops = tl.load(ranges + count + tokens, tokens < count, 0)
    last = tl.max(stops)
    return tokens, starts, stops, tl.min(tl.where(starts < stops, starts, last)), last


@triton.jit
def _cells(tokens, count, stride, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    columns = tl.arange(0, PADDED)[None, :]
    offsets = tokens[:, None].to(tl.int64) * stride + tl.program_id(1) * WIDTH + columns
    return offsets, (tokens[:, None] < count) & (columns < WIDTH)


@triton.jit
def _read(tensor, tokens, count, stride, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    offsets, exists = _cells(tokens, count, stride, WIDTH, PADDED)
    return tl.load(tensor + offsets, exists, 0.0)


@triton.jit
def _write(tensor, vectors, tokens, count, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    offsets, exists = _cells(tokens, count, tl.num_programs(1) * WIDTH, WIDTH, PADDED)
    tl.store(tensor + offsets, vectors.to(tensor.dtype.element_ty), exists)


@triton.jit
def _product(left, right):
    # By default, fp32 would be rounded to TF32.
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _scores(left, right, starts, stops, others, scale):
    """A row for each of this program's tokens, a column for each of the `others`."""
    is_seen = (starts[:, None] <= others[None, :]) & (others[None, :] < stops[:, None])
    return tl.where(is_seen, _product(left, tl.trans(right)) * (scale * _LOG2_E), float("-inf"))


@triton.jit
def _dropped(values, rows, columns, key_count, rate, seed):
    """A draw depends on the head, the query and the key alone, so all three kernels agree."""
    if rate is not None:
        chance = tl.load(rate)
        draws = tl.rand(tl.load(seed) + tl.program_id(1), rows * key_count + columns)
        values = tl.where(draws >= chance, values / (1 - chance), 0.0)
    return values


@_kernel
def _outputs(
    ranges, output, normaliser,
    query, key, value, query_stride, key_stride, value_stride, query_count, key_count, scale,
    rate, seed, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    rows, starts, stops, first, last = _my_tile(ranges, query_count, TILE)
    if CAUSAL:
        stops = tl.minimum(stops, rows + 1)
        last = tl.max(stops)
    queries = _read(query, rows, query_count, query_stride, WIDTH, PADDED)
    # A finite floor, so that a query with no key so far gives zeros and not NaN.
    highest = tl.full([TILE], -1e30, tl.float32)
    mass = tl.zeros([TILE], tl.float32)
    mixture = tl.zeros([TILE, PADDED], tl.float32)
    while first < last:
        columns = first + tl.arange(0, TILE)
        keys = _read(key, columns, key_count, key_stride, WIDTH, PADDED)
        values = _read(value, columns, key_count, value_stride, WIDTH, PADDED)
        scores = _scores(queries, keys, starts, stops, columns, scale)
        level = tl.maximum(highest, tl.max(scores, 1))
        weights = tl.exp2(scores - level[:, None])
        rescale = tl.exp2(highest - level)
        highest = level
        mass = mass * rescale + tl.sum(weights, 1)
        weights = _dropped(weights, rows[:, None], columns[None, :], key_count, rate, seed)
        mixture = mixture * rescale[:, None] + _product(weights, values)
        first += TILE
    mass = tl.where(mass > 0, mass, 1.0)
    _write(output, mixture / mass[:, None], rows, query_count, WIDTH, PADDED)
    places = tl.program_id(1) * query_count + rows
    tl.store(normaliser + places, highest + tl.log2(mass), rows < query_count)


@_kernel
def _query_grads(
    ranges, grad, normaliser, overlap, output, query_grad,
    query, key, value, query_stride, key_stride, value_stride, query_count, key_count, scale,
    rate, seed, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    rows, starts, stops, first, last = _my_tile(ranges, query_count, TILE)
    if CAUSAL:
        stops = tl.minimum(stops, rows + 1)
        last = tl.max(stops)
    queries = _read(query, rows, query_count, query_stride, WIDTH, PADDED)
    grads = _read(grad, rows, query_count, tl.num_programs(1) * WIDTH, WIDTH, PADDED)
    outputs = _read(output, rows, query_count, tl.num_programs(1) * WIDTH, WIDTH, PADDED)
    places = tl.program_id(1) * query_count + rows
    overlaps = tl.sum(grads.to(tl.float32) * outputs.to(tl.float32), 1)
    tl.store(overlap + places, overlaps, rows < query_count)
    normalisers = tl.load(normaliser + places, rows < query_count, 0.0)
    total = tl.zeros([TILE, PADDED], tl.float32)
    while first < last:
        columns = first + tl.arange(0, TILE)
        keys = _read(key, columns, key_count, key_stride, WIDTH, PADDED)
        values = _read(value, columns, key_count, value_stride, WIDTH, PADDED)
        scores = _scores(queries, keys, starts, stops, columns, scale)
        pulls = _product(grads, tl.trans(values))
        pulls = _dropped(pulls, rows[:, None], columns[None, :], key_count, rate, seed)
        score_grads = tl.exp2(scores - normalisers[:, None]) * (pulls - overlaps[:, None])
        total += _product(score_grads, keys)
        first += TILE
    _write(query_grad, total * scale, rows, query_count, WIDTH, PADDED)


@_kernel
def _key_value_grads(
    inverse, grad, normaliser, overlap, key_grad, value_grad,
    query, key, value, query_stride, key_stride, value_stride, query_count, key_count, scale,
    rate, seed, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    columns, starts, stops, first, last = _my_tile(inverse, key_count, TILE)
    if CAUSAL:
        starts = tl.maximum(starts, columns)
        first = tl.min(starts)
    keys = _read(key, columns, key_count, key_stride, WIDTH, PADDED)
    values = _read(value, columns, key_count, value_stride, WIDTH, PADDED)
    key_total = tl.zeros([TILE, PADDED], tl.float32)
    value_total = tl.zeros([TILE, PADDED], tl.float32)
    while first < last:
        rows = first + tl.arange(0, TILE)
        queries = _read(query, rows, query_count, query_stride, WIDTH, PADDED)
        grads = _read(grad, rows, query_count, tl.num_programs(1) * WIDTH, WIDTH, PADDED)
        places = tl.program_id(1) * query_count + rows
        normalisers = tl.load(normaliser + places, rows < query_count, 0.0)
        overlaps = tl.load(overlap + places, rows < query_count, 0.0)
        scores = _scores(keys, queries, starts, stops, rows, scale)
        weights = tl.exp2(scores - normalisers[None, :])
        ones = tl.full([TILE, TILE], 1.0, tl.float32)
        kept = _dropped(ones, rows[None, :], columns[:, None], key_count, rate, seed)
        value_total += _product(weights * kept, grads)
        pulls = _product(values, tl.trans(grads)) * kept
        key_total += _product(weights * (pulls - overlaps[None, :]), queries)
        first += TILE
    _write(key_grad, key_total * scale, columns, key_count, WIDTH, PADDED)
    _write(value_grad, value_total, columns, key_count, WIDTH, PADDED)
