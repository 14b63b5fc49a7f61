"""Both attention kernels against dense attention. Triton's runs in its interpreter."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dstrain.data.sentences import Sentences
from dstrain.model.attention import RangeAttention
from dstrain.model.inputs import as_packed, paired
from dstrain.model.kernels import choice

KINDS = ["self", "causal", "cross"]


def layout(lengths, kind, spare=3):
    sides = [Sentences.from_lists([[5] * pair[side] for pair in lengths]) for side in (0, 1)]
    keys, queries = paired(*(as_packed(side, 0, len(side.tokens) + spare) for side in sides))
    ranges, inverse = (queries.other, keys.other) if kind == "cross" else (queries.own,) * 2
    return RangeAttention(ranges, inverse, kind == "causal")


def inputs_for(attend, width, dtype=torch.float32):
    """Keys and values are slices of one projection, as in a layer."""
    generator = torch.Generator().manual_seed(0)
    query = torch.randn(attend.ranges.shape[1], 2, width, generator=generator)
    both = torch.randn(attend.inverse.shape[1], 2, 2, width, generator=generator)
    return [each.requires_grad_() for each in (query.to(dtype), *both.to(dtype).unbind(1))]


def dense_weights(attend, query, key):
    columns = torch.arange(len(key))
    is_seen = (attend.ranges[0, :, None] <= columns) & (columns < attend.ranges[1, :, None])
    scores = torch.einsum("qhd,khd->hqk", query.float(), key.float()) * query.shape[-1] ** -0.5
    is_seen = is_seen.tril() if attend.causal else is_seen
    return scores.masked_fill(~is_seen, -1e30).softmax(-1) * is_seen


def assert_same_with_gradients(actual, expected, inputs, tolerance):
    upstream = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1))
    ours, theirs = (
        [output.float(), *torch.autograd.grad(output.float(), inputs, upstream)]
        for output in (actual, expected)
    )
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def check_against_dense(lengths, kind, width, dtype):
    attend = layout(lengths, kind, spare=1 + width % 40)
    query, key, value = inputs = inputs_for(attend, width, dtype)
    expected = torch.einsum("hqk,khd->qhd", dense_weights(attend, query, key), value.float())
    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    assert_same_with_gradients(attend(*inputs), expected, inputs, tolerance)


def check_dropout(kind):
    attend = replace(layout([(20, 9), (3, 30), (20, 9)], kind), dropout_rate=torch.tensor(0.3))
    query, key, value = inputs = inputs_for(attend, 64)

    def run(values, seed=0):
        torch.manual_seed(seed)
        return attend(query, key, values)

    # With one-hot values, the outputs are the weights that were applied.
    one_hot = torch.eye(len(key), 64)[:, None].repeat(1, 2, 1)
    is_kept = run(one_hot).transpose(0, 1)[..., : len(key)] > 0
    weights = dense_weights(attend, query, key)
    assert is_kept[weights > 0].float().mean() == pytest.approx(0.7, abs=0.05)
    assert not torch.equal(*is_kept) and not torch.equal(run(value), run(value, seed=1))
    expected = torch.einsum("hqk,khd->qhd", weights * is_kept / 0.7, value)
    assert_same_with_gradients(run(value), expected, inputs, 1e-4)


def pairs_of_lengths(longest, most):
    return st.lists(st.tuples(st.integers(1, longest), st.integers(1, longest)), max_size=most)


@given(pairs_of_lengths(150, 25), st.sampled_from(KINDS), st.sampled_from([2, 8, 48]))
def test_the_grouped_kernel_equals_dense_attention(lengths, kind, width):
    check_against_dense(lengths, kind, width, torch.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_the_grouped_kernel_drops_the_same_weights_in_both_passes(kind):
    check_dropout(kind)


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(
    pairs_of_lengths(70, 5),
    st.sampled_from(KINDS),
    st.sampled_from([2, 16, 48, 64, 70]),
    st.sampled_from([torch.float32, torch.float16]),
)
def check_triton_against_dense(lengths, kind, width, dtype):
    assert choice.uses_triton(torch.device("cpu"), dtype, width)
    check_against_dense(lengths, kind, width, dtype)


@pytest.mark.slow
def test_tritons_kernel_equals_dense_attention_with_dropout_too():
    # Triton must be told to interpret before it is first imported.
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


@pytest.mark.parametrize(
    ("capability", "dtype", "width", "kind", "rate"),
    [(80, torch.float16, 48, "causal", 0.1), (90, torch.bfloat16, 64, "cross", None)],
)
@pytest.mark.slow
def test_tritons_kernels_compile(monkeypatch, tmp_path, capability, dtype, width, kind, rate):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    from dstrain.model.kernels import tiled

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    binaries = []

    def build(kernel, *values, grid, warmup, **options):
        given = dict(zip(kernel.arg_names, values, strict=True))
        fixed = {name: each for name, each in given.items() if name.isupper() or each is None}
        types = {name: "constexpr" if name in fixed else mangle_type(given[name]) for name in given}
        source, target = ASTSource(kernel, types, fixed), GPUTarget("cuda", capability, 32)
        binaries.append(triton.compile(source, target, options).asm)

    monkeypatch.setattr(triton.JITFunction, "run", build)
    attend = layout([(5, 7)], kind)
    dropout = (torch.tensor(rate), torch.tensor(1)) if rate else (None, None)
    inputs = (
        *inputs_for(attend, width, dtype),
        attend.ranges,
        attend.inverse,
        attend.causal,
        *dropout,
    )
    output, normaliser = tiled.forward(*inputs)
    tiled.backward(*inputs, output, normaliser, output)
    assert len(binaries) == 3
    assert all(each["cubin"] and "mma" in each["ptx"] for each in binaries)


def test_a_triton_that_cannot_run_leaves_the_grouped_kernel(monkeypatch):
    monkeypatch.setattr(choice, "TRITON_DEVICES", {"cpu"})
    check_against_dense([(5, 7)], "cross", 6, torch.float32)
    assert not choice.uses_triton(torch.device("cpu"), torch.float32, 6)


if __name__ == "__main__":
    choice.TRITON_DEVICES.add("cpu")
    check_triton_against_dense()
    for kind in KINDS:
        check_dropout(kind)
