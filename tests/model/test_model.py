"""The model's arithmetic: packing, attention, the chunked loss and the papers' sizes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import SPECIAL, ZH_JA, randomised, tiny_task
from torch.utils.flop_counter import FlopCounterMode

from dstrain.config.model import ModelSettings
from dstrain.config.recipe import load_recipe
from dstrain.data.sentences import Sentences, slice_block
from dstrain.model import attention
from dstrain.model.dropout import Dropout
from dstrain.model.flops import forward_flops
from dstrain.model.inputs import as_packed, as_source, paired
from dstrain.model.kernels import grouped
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
    return objective.collate([Row(objective.frame(block), ZH_JA, [0])], sizes)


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


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(("count", "is_fused"), [(0, 0), (1, 0), (23, 0), (1, 1), (200, 1)])
def test_chunked_loss_equals_cross_entropy(monkeypatch, smoothing, count, is_fused):
    monkeypatch.setattr(loss, "chunk_rows", lambda *_: 5)
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((count, 8), (50, 8), (50,))
    ]
    labels = torch.randint(50, (count,))
    labels[count * 2 // 3 + 1 :] = loss.IGNORED
    output_loss = loss.OutputLoss(smoothing)
    if is_fused:
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
        output_loss.cross_entropy = lambda *given: loss.cross_entropy(*given)
    sums = output_loss(*inputs, labels)
    logits = F.linear(*inputs)
    summed = {"reduction": "sum", "ignore_index": loss.IGNORED}
    expected = F.cross_entropy(logits, labels, label_smoothing=smoothing, **summed)
    torch.testing.assert_close(sums["loss"], expected)
    torch.testing.assert_close(sums["nll"], F.cross_entropy(logits, labels, **summed))
    torch.testing.assert_close(
        *(torch.autograd.grad(0.3 * total, inputs) for total in (sums["loss"], expected))
    )
    with torch.no_grad():
        assert output_loss(*inputs, labels)["correct"] == (logits.argmax(-1) == labels).sum()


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
        model = Transformer(load_recipe(recipe).model, [pieces], ZH_JA, SPECIAL)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions


def test_only_a_language_model_has_the_head_and_pays_for_it(data):
    lengths, flops = np.array([10]), []
    for recipe in ("mlm-tiny", "translate-tiny"):
        for has_head in (False, True):
            model = tiny_task(data, {"model.lm_head": has_head}, recipe).new_objective().model
            weights = sum(weight.numel() for weight in model.parameters() if weight.dim() == 2)
            flops.append(forward_flops(model.settings, 0, lengths) - 2 * 10 * weights)
            assert ("lm_head.dense.weight" in model.state_dict()) == (has_head and "mlm" in recipe)
    assert (flops[0], flops[2]) == (flops[1], flops[3])


def test_counted_flops_match_torchs_count(data, monkeypatch):
    task = tiny_task(data, {"model.width": 64, "model.feed_forward_width": 256})
    objective = task.new_objective()
    block = slice_block(task.corpus.read_block("train", 0), 0, 100)
    batch = batch_of(objective, block, [len(side.tokens) + 101 for side in block])
    # The counter cannot see into these two operations, so it is given their plain forms.
    objective.output_loss.cross_entropy = lambda *given: loss.cross_entropy(*given)
    monkeypatch.setattr(attention, "_attend", grouped.forward)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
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
        outputs.append(Dropout(0.3)(torch.ones(333, 301)))
    assert torch.equal(outputs[0], outputs[1]) and not torch.equal(outputs[0], outputs[2])
    assert (outputs[0] == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert outputs[0].unique().tolist() == pytest.approx([0, 1 / 0.7], abs=1e-4)


def test_mask_predict_options_see_the_whole_target_and_predict_lengths():
    settings = ModelSettings(
        width=16, heads=2, encoder_layers=1, decoder_layers=1, positions="learned",
        max_positions=20, norm_position="post", causal_decoder=False, length_head=True,
    )  # fmt: skip
    model = randomised(Transformer(settings, [30], ZH_JA, SPECIAL))
    sentences = [[5, 6, 7], [8, 9]]
    source, alone = (as_source(settings, Sentences.from_lists(sentences[n:]), 0) for n in (0, 1))
    encoded, second = model.encode(source), model.encode(alone)
    lengths = model.length_logits(encoded, torch.tensor([0, 4]))
    its_lengths = model.length_logits(second, torch.tensor([0]))
    torch.testing.assert_close((encoded[4:], lengths[1:]), (second, its_lengths))
    assert lengths.shape == (2, 20) and lengths[:, 0].isneginf().all()
    pairs = (paired(source, as_packed(Sentences.from_lists([[4, n], [4]]), 1)) for n in (5, 6))
    first_states = [model.decode(target, encoded, source)[0] for source, target in pairs]
    assert not torch.allclose(*first_states)
