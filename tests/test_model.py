"""The model's arithmetic: packing, attention, the chunked loss and the papers' sizes."""

import numpy as np
import pytest
import torch
import torch.nn.attention.varlen
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import randomised, tiny_task
from torch.utils.flop_counter import FlopCounterMode

from dstrain.config.recipe import load_recipe
from dstrain.config.schema import ModelSettings
from dstrain.data.sentences import Sentences, slice_block
from dstrain.model import attention
from dstrain.model.dropout import dropout
from dstrain.model.inputs import as_packed
from dstrain.model.transformer import Transformer
from dstrain.objectives import loss
from dstrain.objectives.base import Row

ARCHITECTURES = [
    "translate-tiny",
    "translate-base",
    "nakazawa-xmlm-transfer",
    "imamura-transformer",
]


def batch_of(objective, block, sizes=(500, 500)):
    return objective.collate([Row(objective.frame(block), [0, 1], [0])], sizes)


def gradients(objective, batches):
    objective.zero_grad()
    total = sum(objective(batch)["loss"] for batch in batches)
    total.backward()
    return total.item(), [weight.grad.clone() for weight in objective.parameters()]


@pytest.mark.parametrize("recipe", ARCHITECTURES)
def test_a_packed_row_equals_its_sentences_one_by_one(data, recipe):
    task = tiny_task(data, recipe=recipe)
    objective = randomised(task.new_objective()).double()
    block = slice_block(task.corpus.read_block("train", 0), 0, 30)
    alone = [
        batch_of(objective, slice_block(block, index, index + 1), (32, 32)) for index in range(30)
    ]
    torch.testing.assert_close(
        gradients(objective, [batch_of(objective, block)]), gradients(objective, alone)
    )


def attend_one_by_one(query, key, value, query_bounds, key_bounds, causal):
    outputs = []
    for index in range(len(query_bounds) - 1):
        own, other = (slice(*bounds[index : index + 2]) for bounds in (query_bounds, key_bounds))
        parts = (part.transpose(0, 1) for part in (query[own], key[other], value[other]))
        outputs.append(F.scaled_dot_product_attention(*parts, is_causal=causal).transpose(0, 1))
    return torch.cat(outputs)


def reference_varlen(
    query, key, value, query_bounds, key_bounds, longest_query, longest_key, *, window_size
):
    """What the CUDA kernel documents, with its demands on the arguments."""
    for bounds, tensor, longest in (
        (query_bounds, query, longest_query),
        (key_bounds, key, longest_key),
    ):
        assert bounds.dtype == torch.int32 and bounds[-1] == len(tensor)
        assert bounds.diff().min() > 0 and bounds.diff().max() == longest
    return attend_one_by_one(
        query, key, value, query_bounds.tolist(), key_bounds.tolist(), window_size == (-1, 0)
    )


@given(
    lengths=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=25),
    kind=st.sampled_from(["self", "causal", "cross"]),
    kernel=st.sampled_from(["varlen", "fused", "with dropout"]),
)
def test_attention_stays_within_each_sentence(lengths, kind, kernel):
    queries, keys = (
        as_packed(Sentences.from_lists([[5] * pair[side] for pair in lengths]), 0)
        for side in (0, 1)
    )
    keys = keys if kind == "cross" else queries
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(len(side.tokens), 2, 8, generator=generator, requires_grad=True)
        for side in (queries, keys, keys)
    ]
    bounds = [np.r_[0, np.cumsum(side.lengths)].tolist() for side in (queries, keys)]
    expected = attend_one_by_one(*inputs, *bounds, kind == "causal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "has_varlen_kernel", lambda _: kernel == "varlen")
        patch.setattr(torch.nn.attention.varlen, "varlen_attn", reference_varlen)
        # A rate too small to drop anything still takes dropout's path.
        rate = 1e-9 * (kernel == "with dropout")
        actual = attention.PackedAttention(queries, keys, kind == "causal", rate)(*inputs)[
            : len(expected)
        ]
    upstream = torch.randn(expected.shape, generator=generator)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, inputs, upstream) for output in (actual, expected))
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("count", [0, 1, 23])
def test_chunked_loss_equals_cross_entropy(monkeypatch, smoothing, count):
    monkeypatch.setattr(loss, "chunk_rows", lambda *_: 5)
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((count, 8), (50, 8), (50,))
    ]
    labels = torch.randint(50, (count,))
    sums = loss.output_losses(*inputs, labels, smoothing)
    logits = F.linear(*inputs)
    expected = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    torch.testing.assert_close(sums["loss"], expected)
    torch.testing.assert_close(sums["nll"], F.cross_entropy(logits, labels, reduction="sum"))
    torch.testing.assert_close(
        *(torch.autograd.grad(0.3 * total, inputs) for total in (sums["loss"], expected))
    )
    with torch.no_grad():
        assert (
            loss.output_losses(*inputs, labels, smoothing)["correct"]
            == (logits.argmax(-1) == labels).sum()
        )


@pytest.mark.parametrize(
    ("recipe", "pieces", "millions"),
    [
        ("nakazawa-mlm", 60000, 138),
        ("nakazawa-baseline", 60000, 300),
        ("imamura-transformer", 37000, 63),
    ],
)
def test_the_papers_parameter_counts(recipe, pieces, millions):
    with torch.device("meta"):
        model = Transformer(load_recipe(recipe).model, [pieces])
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions


def test_counted_flops_match_torchs_count(data):
    task = tiny_task(data, {"model.width": 64, "model.feed_forward_width": 256})
    objective = task.new_objective()
    block = slice_block(task.corpus.read_block("train", 0), 0, 100)
    batch = batch_of(objective, block, [len(side.tokens) + 101 for side in block])
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
        torch.no_grad(),
    ):
        objective(batch)
    assert batch.counts.flops / 3 == pytest.approx(counter.get_total_flops(), rel=0.02)


def test_dropout_zero_turns_off_every_dropout(data):
    for rate in (0, 0.1):
        task = tiny_task(data, {"model.dropout": rate}, "nakazawa-baseline")
        objective = randomised(task.new_objective()).train()
        batch = batch_of(objective, slice_block(task.corpus.read_block("train", 0), 0, 5))
        assert (objective(batch)["loss"] == objective(batch)["loss"]) == (rate == 0)


def test_dropout_keeps_the_mean_and_follows_torchs_seed():
    outputs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outputs.append(dropout(torch.ones(333, 301), 0.3))
    assert torch.equal(outputs[0], outputs[1]) and not torch.equal(outputs[0], outputs[2])
    assert (outputs[0] == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert outputs[0].unique().tolist() == pytest.approx([0, 1 / 0.7], abs=1e-4)


def test_mask_predict_options_see_the_whole_target_and_predict_lengths():
    settings = ModelSettings(
        width=16, heads=2, encoder_layers=1, decoder_layers=1, positions="learned",
        max_positions=20, norm_position="post", causal_decoder=False, length_head=True,
    )  # fmt: skip
    model = randomised(Transformer(settings, [30]))
    sentences = [[5, 6, 7], [8, 9]]
    source = as_packed(Sentences.from_lists(sentences), 0)
    encoded, lengths = model.encode_with_length(source)
    second, its_lengths = model.encode_with_length(
        as_packed(Sentences.from_lists(sentences[1:]), 0)
    )
    torch.testing.assert_close((encoded[3:5], lengths[1:]), (second[:2], its_lengths))
    assert lengths.shape == (2, 20) and lengths[:, 0].isneginf().all()
    first_states = [
        model.decode(as_packed(Sentences.from_lists([[4, last], [4]]), 1), encoded, source)[0]
        for last in (5, 6)
    ]
    assert not torch.allclose(*first_states)
