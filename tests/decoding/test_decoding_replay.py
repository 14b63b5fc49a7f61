"""Searches in fixed shapes: recorded on one batch and replayed on others, on a tape or a GPU."""

import gc
import logging
import math
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import best_weights, randomised, read_pairs, tiny_task
from taping import taped

import dstrain
from dstrain.base.messages import log
from dstrain.data.sentences import Sentences
from dstrain.decoding import beam, workspace
from dstrain.decoding.beam import beam_search
from dstrain.decoding.forced import forced_log_probabilities
from dstrain.decoding.mask_predict import mask_predict
from dstrain.decoding.workspace import Workspace
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import Replay
from dstrain.training.validation import Validator

# Recipes of an ensemble, and how to search with it.
SEARCHES = {
    "greedy": (["translate-tiny"], lambda *batch, on: beam_search(*batch, 1, workspace=on)),
    "beam": (["translate-tiny"], lambda *batch, on: beam_search(*batch, 4, 0.6, on)),
    "ensemble": (
        ["nakazawa-xmlm-transfer", "imamura-transformer"],
        lambda *batch, on: beam_search(*batch, 3, workspace=on),
    ),
    "mask-predict": (
        ["mask-predict-tiny", "imamura-equation1"],
        lambda *batch, on: mask_predict(*batch, 4, 3, workspace=on),
    ),
    "spaced": (
        ["mask-predict-tiny"],
        lambda *batch, on: mask_predict(*batch, 4, 3, workspace=on, is_spaced=True),
    ),
    "forced": (
        ["mask-predict-tiny", "translate-tiny"],
        lambda models, text, _, on: [
            [(s,)] for s in forced_log_probabilities(models, text, text, on)[:, 0]
        ],
    ),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def recording(request):
    """A device, and the context in which it records."""
    return torch.device(request.param), taped if request.param == "cpu" else nullcontext


@pytest.fixture
def recordings(monkeypatch):
    """Every recording made, as a weak reference. A capture that fails ends the test."""
    made, record = [], Replay.record

    def noted(self, **options):
        try:
            record(self, **options)
        except RuntimeError as error:
            pytest.fail(str(error))
        made.append(weakref.ref(self))

    monkeypatch.setattr(Replay, "record", noted)
    return made


def models_for(data, recipes):
    tasks = (tiny_task(data, {"model.decoder_layers": 2}, recipe) for recipe in recipes)
    return [randomised(task.new_objective()).model.eval() for task in tasks]


def batch_of(seed, count, longest=12):
    rng = np.random.default_rng(seed)
    sources = [rng.integers(4, 600, rng.integers(1, longest)).tolist() for _ in range(count)]
    return Sentences.from_lists(sources), rng.integers(2, 9, count).tolist()


def assert_same(actual, expected):
    """Lists of hypotheses, each of which starts with its score."""
    assert actual == [
        [(pytest.approx(score, abs=1e-3), *rest) for score, *rest in found] for found in expected
    ]


@pytest.mark.parametrize("name", SEARCHES)
def test_steps_recorded_on_one_batch_serve_others(data, recording, recordings, monkeypatch, name):
    (device, context), (recipes, search) = recording, SEARCHES[name]
    models, batches = models_for(data, recipes), [batch_of(n, 7 + n % 2) for n in range(4)]
    expected = [search(models, *batch, on=None) for batch in batches]
    with context():
        models, kept = [model.to(device) for model in models], Workspace(device)
        for _ in range(2):
            assert_same(search(models, *batches[0], on=kept), expected[0])
        assert recordings
        # From here on, no layer may run but from its recording.
        monkeypatch.setattr("dstrain.model.layers.Layer.forward", None)
        for batch, wanted in zip(batches[1:], expected[1:], strict=True):
            assert_same(search(models, *batch, on=kept), wanted)


def test_a_long_search_moves_on_to_steps_that_read_more_of_the_cache(data, recording, recordings):
    (device, context), models = recording, models_for(data, ["translate-tiny"])
    sources, limits = batch_of(0, 3)[0], [70, 5, 40]
    expected = beam_search(models, sources, limits, 2)
    assert len(expected[0][0].tokens) > 64
    with context():
        assert_same(beam_search([models[0].to(device)], sources, limits, 2), expected)
    assert len(recordings) == 4


@pytest.mark.parametrize("run", ["trained", "parallel_model"])
def test_a_translator_gives_the_same_text_when_it_replays(
    request, trained, text, recording, recordings, run
):
    (device, context), model = recording, request.getfixturevalue(run)
    sources = [source for source, _ in read_pairs(text / "test")]
    rerank = None if run == "trained" else trained

    def results(translator):
        lists = translator.nbest(sources, 3, batch_size=7)
        return (
            [[(score, text) for text, score in found] for found in lists],
            [translator.translate([source], length_penalty=0.5) for source in sources[:6]],
            [translator.trace(source, iterations=3) for source in sources[:3] if rerank],
        )

    lists, *others = results(dstrain.Translator.load(model, "cpu", rerank=rerank))
    with context():
        replayed, *rest = results(dstrain.Translator.load(model, device.type, rerank=rerank))
    assert_same(replayed, lists)
    assert rest == others and recordings


def test_validations_share_their_recordings(data, trained, recordings):
    task = tiny_task(data, {"model.width": 64, "model.feed_forward_width": 128})

    def validator_and_objectives():
        untrained, learnt = (randomised(task.new_objective()).eval() for _ in range(2))
        learnt.model.load_state_dict(best_weights(trained))
        return Validator(task, learnt, task.row_shape(learnt), 1, Ranks.alone()), untrained, learnt

    validator, *objectives = validator_and_objectives()
    expected = [validator(each, math.inf)["dev_bleu"] for each in objectives]
    with taped():
        validator, untrained, learnt = validator_and_objectives()
        assert [validator(untrained, math.inf)["dev_bleu"] for _ in range(2)] == expected[:1] * 2
        count = len(recordings)
        assert validator(learnt, math.inf)["dev_bleu"] == expected[1] > expected[0]
    assert len(recordings) == count > 0


def test_the_host_looks_only_every_few_tokens(data, monkeypatch):
    looks, ended = [], beam._Beams.ended
    monkeypatch.setattr(beam._Beams, "ended", lambda *call: looks.append(1) or ended(*call))
    with taped():
        ((best,),) = beam_search(models_for(data, ["translate-tiny"]), batch_of(0, 1)[0], [20], 1)
    assert len(best.tokens) == 20 and len(looks) == 5


def test_memory_is_that_of_the_largest_batch(data, recordings, monkeypatch):
    monkeypatch.setattr(workspace, "_LEAST_BYTES", 8)
    monkeypatch.setattr(workspace, "_MOST_STEPS", 4)
    models, batches = models_for(data, ["translate-tiny"]), [batch_of(n, n) for n in (2, 8)]
    batches += [batch_of(n, n) for n in (2, 1, 3, 4, 6, 2)]
    expected, held = [beam_search(models, *batch, 3) for batch in batches], []
    with taped():
        kept = Workspace(torch.device("cpu"))
        for batch, wanted in zip(batches, expected, strict=True):
            assert_same(beam_search(models, *batch, 3, workspace=kept), wanted)
            held.append(sum(map(len, kept._buffers.values())))
    assert held[0] < held[1] == held[-1]
    assert len(recordings) > 4 >= sum(each() is not None for each in recordings)
    # Were a graph left to the garbage collector, its end could fall within another's capture.
    gc.disable()
    try:
        del kept
        assert not any(each() for each in recordings)
    finally:
        gc.enable()


def test_a_diverged_model_spoils_no_later_batch(data, recordings):
    models, batch = models_for(data, ["translate-tiny"]), batch_of(0, 4)
    expected, weight = beam_search(models, *batch, 2), models[0].tokens.weight.data
    with taped():
        kept, sound = Workspace(torch.device("cpu")), weight.clone()
        weight.fill_(torch.nan)
        assert beam_search(models, *batch, 2, workspace=kept) == [[]] * 4
        weight.copy_(sound)
        assert_same(beam_search(models, *batch, 2, workspace=kept), expected)


def test_a_step_that_cannot_be_captured_runs_eagerly(data, recording, monkeypatch, caplog):
    (device, context), models = recording, models_for(data, ["translate-tiny"])
    batch, top = batch_of(0, 4), beam.top
    expected = beam_search(models, *batch, 2)
    monkeypatch.setattr(
        beam, "top", lambda table, count: (table.max().item(), top(table, count))[1]
    )
    monkeypatch.setattr(log, "propagate", True)
    with context(), caplog.at_level(logging.WARNING, log.name):
        models, kept = [models[0].to(device)], Workspace(device)
        for _ in range(3):
            assert_same(beam_search(models, *batch, 2, workspace=kept), expected)
    (message,) = set(caplog.messages)
    assert "runs eagerly, as capture fails" in message


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_changes_few_translations(trained, text, recordings, precision):
    sources = [source for source, _ in read_pairs(text / "test")]
    exact = dstrain.Translator.load(trained, "cpu").translate(sources)
    half = dstrain.Translator.load(trained, "cuda", precision=precision)
    assert np.mean(np.array(half.translate(sources, batch_size=8)) == exact) > 0.8 and recordings
