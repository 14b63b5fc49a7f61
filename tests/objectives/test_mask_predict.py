"""Mask-Predict: its two equations, its masks and its decoding."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rank_jobs import run_on_ranks
from support import (
    EOS,
    MASK,
    PAD,
    ZH_JA,
    best_weights,
    distance,
    metrics,
    randomised,
    read_pairs,
    refusal,
    tiny_task,
    train_tiny,
)

import dstrain
from dstrain.cli.main import main
from dstrain.config.schema import OptimizerSettings
from dstrain.data.sentences import Sentences, slice_block
from dstrain.decoding.forced import forced_log_probabilities
from dstrain.decoding.mask_predict import mask_predict
from dstrain.decoding.remasking import remasked_counts
from dstrain.decoding.search import Hypothesis
from dstrain.evaluation.scores import corpus_bleu
from dstrain.model.inputs import as_packed, as_source, paired, shifted
from dstrain.objectives.base import Row
from dstrain.runtime.ranks import Ranks
from dstrain.training.engine.optimizer import Optimizer, group_weights
from dstrain.training.engine.partitions import Partition

PAPER = "imamura-equation1"


def objective_of(data, overrides=None, recipe=PAPER):
    return randomised(tiny_task(data, overrides, recipe).new_objective()).double()


def row_of(objective, lengths, seed):
    """Pairs whose targets have these lengths, EOS included."""
    rng = np.random.default_rng(0)
    sides = ([rng.integers(4, 600, n - short).tolist() for n in lengths] for short in (0, 1))
    return Row(objective.frame(tuple(map(Sentences.from_lists, sides))), ZH_JA, [seed])


def collate(objective, rows):
    return objective.collate(rows, [128, 128])


def gradient(objective, batches):
    objective.zero_grad()
    divisor = sum(batch.counts.divisor for batch in batches)
    loss = sum(objective(batch)["loss"] for batch in batches) / divisor
    loss.backward()
    return loss.detach(), torch.cat([weight.grad.flatten() for weight in objective.parameters()])


@pytest.fixture
def equations(data):
    """Each equation's objective, with a batch that has 12 masks in 4 sentences."""
    objectives = [objective_of(data, {"objective.equation": number}) for number in (1, 2)]
    rows = (row_of(objectives[0], [5, 7, 4, 9], seed) for seed in range(100))
    row = next(row for row in rows if collate(objectives[0], [row]).counts.labels == 12)
    return [(objective, [collate(objective, [row])]) for objective in objectives]


def exactly(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-13)


def test_equation_2_scales_the_loss_and_every_gradient(equations):
    first, second = (gradient(*each) for each in equations)
    exactly(second, (0.75 * first[0], 0.75 * first[1]))


def test_the_loss_is_smoothed_token_loss_plus_plain_length_loss(equations):
    objective, (batch,) = equations[0]
    source, target = batch.inputs
    encoded = objective.model.encode(source)
    length_logits = objective.model.length_logits(encoded, batch.extras["length_places"])
    logits = objective.model.logits(objective.model.decode(target, encoded, source))
    table = logits[target.tokens == MASK].log_softmax(-1)
    tokens = -(0.9 * table[range(12), batch.labels[:12]] + 0.1 * table.mean(-1)).sum()
    lengths = -length_logits.log_softmax(-1)[range(4), [5, 7, 4, 9]].sum()
    exactly(gradient(objective, [batch])[0], ((tokens + lengths) / 12).detach())


def test_one_sgd_step_scales(equations):
    moves = []
    for objective, batches in equations:
        before = torch.nn.utils.parameters_to_vector(objective.parameters()).detach()
        gradient(objective, batches)
        torch.optim.SGD(objective.parameters(), 0.1).step()
        moves.append(torch.nn.utils.parameters_to_vector(objective.parameters()) - before)
    exactly(moves[1], 0.75 * moves[0])


def our_adam(model, eps, lr):
    settings = OptimizerSettings(name="adam", lr=lr, betas=(0.9, 0.999))
    groups, weights = group_weights(model, settings), [list(model.parameters())]
    optimizer = Optimizer(groups, weights, settings.model_copy(update={"eps": eps}))
    partitions = [
        Partition(name, tuple(weight.shape), 0, weight.numel(), weight, 0)
        for name, weight in model.named_parameters()
    ]
    optimizer.attach(partitions, Ranks.alone(), True, torch.float64)
    return optimizer


def test_adam_cancels_a_constant_ratio(equations):
    for (objective, batches), eps in zip(equations, (1e-6, 0.75e-6), strict=True):
        optimizer = our_adam(objective.model, eps, 1e-3)
        for _ in range(5):
            gradient(objective, batches)
            optimizer.step()
            optimizer.applied_steps += 1
    assert distance(*(objective.state_dict() for objective, _ in equations)) < 1e-11


@pytest.mark.parametrize(("ratios", "sizes"), [((1, 1), [1, 1]), ((0.5, 0.9), [1, 0.975854])])
def test_scalar_adam_feels_only_the_change_of_the_ratio(ratios, sizes):
    scalar = torch.nn.Linear(1, 1, bias=False).double()
    optimizer, steps = our_adam(scalar, 0.0, 1.0), []
    for ratio in ratios:
        before, scalar.weight.grad = scalar.weight.item(), torch.full_like(scalar.weight, ratio)
        optimizer.step()
        optimizer.applied_steps += 1
        steps.append(before - scalar.weight.item())
    assert steps == pytest.approx(sizes, abs=1e-6)


@pytest.mark.parametrize("correction", [0, 0.3])
@pytest.mark.parametrize("recipe", [PAPER, "imamura-equation2", "mask-predict-tiny"])
def test_unequal_micro_batches_give_the_gradient_of_the_whole(data, recipe, correction):
    objective = objective_of(data, {"objective.correction": correction}, recipe)
    rows = [row_of(objective, lengths, 1) for lengths in ([3], [9, 12, 5], [1, 20], [])]
    split = [collate(objective, part) for part in (rows[:1], rows[1:3], rows[3:])]
    exactly(gradient(objective, split), gradient(objective, [collate(objective, rows)]))


@pytest.mark.slow
def test_the_equations_through_deepspeed_on_two_ranks(data, tmp_path):
    # Eight rows in micro-batches of unequal counts. With a huge eps, Adam's first step is SGD's.
    common = {
        "train.tokens_per_update": 2200,
        "train.max_steps": 1,
        "schedule.name": "constant",
        "schedule.warmup_steps": 0,
        "optimizer": {"clip_norm": 0, "weight_decay": 0, "eps": 1e6, "lr": 1e6},
    }
    still = common | {"optimizer": common["optimizer"] | {"lr": 1e-30}}
    train_tiny(data, tmp_path / "start", still, PAPER)
    train_tiny(data, tmp_path / "alone", common, PAPER)
    jobs = [
        {
            "data": data,
            "out": tmp_path / f"{stage}-{number}",
            "recipe": f"imamura-equation{number}",
            "ds_config": f"zero{stage}_fp32",
            "overrides": common | {"train.micro_batch_tokens": 800},
        }
        for stage in range(4)
        for number in (1, 2)
    ]
    run_on_ranks(2, jobs, tmp_path)
    start, alone = best_weights(tmp_path / "start"), best_weights(tmp_path / "alone")
    assert distance(alone, start) > 0.01
    for stage in range(4):
        first, second = (tmp_path / f"{stage}-{number}" for number in (1, 2))
        (masks,), (lengths,) = metrics(second, "n_mask"), metrics(second, "n_len")
        ratio = masks / (masks + lengths)
        assert metrics(second, "count_ratio") == [ratio]
        assert [masks] == metrics(tmp_path / "alone", "n_mask")
        for key in ("loss", "gradient_norm"):
            assert metrics(second, key)[0] == pytest.approx(ratio * metrics(first, key)[0], 1e-5)
        assert distance(best_weights(first), alone) < 2e-6
        scaled = {name: start[name] + ratio * (alone[name] - start[name]) for name in start}
        assert distance(best_weights(second), scaled) < 2e-6


@pytest.mark.parametrize("is_full", [False, True])
def test_the_number_of_masks_is_uniform(data, is_full):
    objective = objective_of(data, {"objective.full_masks": is_full})
    row = row_of(objective, [5] * 4000 + [1], 0)
    tokens = objective.collate([row], [30000, 30000]).inputs[1].tokens
    is_masked = (tokens[:20000] == MASK).view(-1, 5).double()
    most = 4 + is_full
    shares = is_masked.sum(1).long().bincount() / 4000
    assert shares.tolist() == pytest.approx([0] + [1 / most] * most, abs=0.025)
    assert is_masked.mean(0).tolist() == pytest.approx([(most + 1) / 10] * 5, abs=0.025)
    assert tokens[20000] == MASK


def test_glancing_shows_more_of_a_worse_draft_and_correction_swaps_in_the_draft(data, monkeypatch):
    def decoder_input(settings, wrong):
        objective = objective_of(data, settings, "mask-predict-tiny")
        batch = collate(objective, [row_of(objective, [40, 40], 3)])
        draft = batch.labels.clone()
        draft[wrong] = 1
        monkeypatch.setattr(objective, "_draft", lambda *_: draft)
        return objective._input_from_draft(batch, [])[:80], batch

    tokens, batch = decoder_input({"objective": {"glancing": 0.5, "correction": 0}}, range(37, 60))
    assert (tokens != MASK).view(2, 40).sum(1).tolist() == [1, 10]
    assert torch.equal(tokens[tokens != MASK], batch.labels[:80][tokens != MASK])
    tokens, batch = decoder_input({"objective.correction": 0.5}, range(80))
    assert torch.equal(tokens == MASK, batch.inputs[1].tokens[:80] == MASK)
    assert 0 < (tokens == 1).sum() < (tokens != MASK).sum()


def test_the_left_to_right_pass_adds_the_loss_that_scoring_measures(data):
    objective = objective_of(data, {"objective.label_smoothing": 0}, "mask-predict-tiny")
    row = row_of(objective, [5, 9, 1, 7], 0)
    batch = collate(objective, [row])
    both, masks_alone = (objective.train(mode)(batch)["loss"].item() for mode in (True, False))
    sources, targets = (
        Sentences.from_lists([ids[:-1] for ids in side.to_lists()]) for side in row.block
    )
    scores = forced_log_probabilities([objective.model], sources, targets)[:, 0]
    assert both - masks_alone == pytest.approx(-sum(scores), rel=1e-6)


def test_the_left_to_right_pass_sees_neither_later_tokens_nor_the_length(data):
    model = objective_of(data, {}, "mask-predict-tiny").model.eval()
    packed = as_source(model.settings, Sentences.from_lists([[7, 8, EOS]]), 0)
    encoded = model.encode(packed)

    def states(ids):
        source, target = paired(packed, shifted(as_packed(Sentences.from_lists([ids]), 1), EOS))
        return model.decode_in_order(target, model.memories(target, encoded, source))

    short, long = states([5, 6, EOS]), states([5, 6, 9, 9, EOS])
    exactly(short[:3], long[:3])
    assert not torch.allclose(short[2], states([5, 7, EOS])[2])


def test_the_remasking_schedule():
    def schedule(length, iterations):
        lengths = torch.tensor([length])
        return [remasked_counts(lengths, t, iterations).item() for t in range(1, iterations)]

    assert schedule(10, 10) == [9, 8, 7, 6, 5, 4, 3, 2, 1]
    assert schedule(12, 3) == [8, 4]
    assert schedule(3, 10) == [2, 2, 2, 1, 1, 1, 1, 1, 1]


@torch.no_grad()
def one_candidate(model, source, length, iterations):
    """The paper's algorithm, a sentence at a time."""
    packed = as_source(model.settings, Sentences.from_lists([[*source, EOS]]), 0)
    encoded = model.encode(packed)
    tokens, scores, masked = [MASK] * length, [0.0] * length, range(length)
    for t in range(1, iterations + 1):
        shown = [MASK if place in masked else token for place, token in enumerate(tokens)]
        packed, target = paired(packed, as_packed(Sentences.from_lists([shown]), 1))
        hidden = model.decode(target, encoded, packed)
        table = model.logits(hidden).log_softmax(-1)
        table[:, [0, 1, MASK]] = -torch.inf
        for place in masked:
            scores[place], tokens[place] = (each.item() for each in table[place].max(-1))
        count = max(1, length * (iterations - t) // iterations)
        masked = sorted(range(length), key=scores.__getitem__)[:count]
    return sum(scores) / length, [token for token in tokens if token != EOS]


@given(iterations=st.integers(1, 6), first=st.integers(0, 100))
def test_batched_decoding_follows_the_paper(data, iterations, first):
    task = tiny_task(data, {}, PAPER)
    model, trace = randomised(task.new_objective()).model.eval(), []
    sources = slice_block(task.corpus.read_block("train", 0), first, first + 2)[0]
    found = mask_predict([model], sources, [12, 20], iterations, 2, trace=trace)
    lengths = (trace[0].tokens != PAD).sum(1).tolist()
    for number, length in enumerate(lengths):
        score, tokens = one_candidate(model, sources.to_lists()[number // 2], length, iterations)
        assert found[number // 2][number % 2][:2] == (pytest.approx(score, abs=1e-4), tokens)
    for before, after in itertools.pairwise(trace):
        kept = ~before.remasked
        assert torch.equal(before.tokens[kept], after.tokens[kept])
        assert torch.equal(before.log_probabilities[kept], after.log_probabilities[kept])
    assert not trace[-1].remasked.any()
    passes = [[id for id in step.tokens[0].tolist() if id not in (PAD, EOS)] for step in trace]
    assert [*found[0][0].drafts, found[0][0].tokens] == passes


def test_a_spaced_search_has_room_for_repeats_within_its_limit(data):
    task = tiny_task(data, {}, "mask-predict-tiny")
    model = randomised(task.new_objective()).model.eval()
    sources, lengths = slice_block(task.corpus.read_block("train", 0), 0, 1)[0], []
    for is_spaced in (False, True):
        (found,) = mask_predict([model], sources, [40], 2, 40, 1, trace := [], is_spaced=is_spaced)
        lengths.append((trace[0].tokens != PAD).sum(1).tolist())
        assert len(found[0].drafts) == 1 - is_spaced
    spare = {15: 0, 16: 1, 23: 1, 24: 2, 32: 3, 40: 1}
    assert {x: y - x for x, y in zip(*lengths, strict=True)}.items() >= spare.items()


def test_it_learns_to_translate_and_logs_both_losses(parallel_model, text):
    sources, references = zip(*read_pairs(text / "test"), strict=True)
    outputs = dstrain.Translator.load(parallel_model).translate(sources)
    assert corpus_bleu(outputs, references, "ja") > 70
    for key in ("token_perplexity", "length_perplexity"):
        assert 1 < metrics(parallel_model, key)[-1] < metrics(parallel_model, key)[0]
    assert metrics(parallel_model, "dev_length_perplexity")


def test_batch_size_and_an_ensemble_of_itself_change_no_output(parallel_model, text):
    sources = ["", *(source for source, _ in read_pairs(text / "test"))]
    translator = dstrain.Translator.load(parallel_model)
    expected = translator.translate(sources)
    assert [translator.translate(sources, batch_size=size) for size in (1, 7)] == [expected] * 2
    assert dstrain.Translator.load([parallel_model] * 2).translate(sources) == expected


@pytest.mark.parametrize("reranks_itself", [True, False])
def test_the_reranker_picks_among_candidates_and_passes_and_may_drop_repeats(
    parallel_model, trained, monkeypatch, reranks_itself
):
    translator = dstrain.Translator.load(parallel_model, rerank=None if reranks_itself else trained)
    reranker = translator if reranks_itself else dstrain.Translator.load(trained)
    source, vocabulary = "老师买了这本书。", translator.vocabularies["ja"]
    (right,) = reranker.translate([source])
    (ids,) = vocabulary.encode([right]).to_lists()
    found = [Hypothesis(0.0, ids[::-1]), Hypothesis(-9.0, ids[1:2], [[ids[0], ids[0], *ids]])]
    monkeypatch.setattr("dstrain.decoding.mask_predict.mask_predict", lambda *_: [found])
    ((best, _),) = translator.nbest([source], 2)
    assert best == (right, pytest.approx(reranker.score([source], [right])[0], abs=1e-4))


def test_the_score_of_a_decoded_sentence_is_its_score_when_given(parallel_model, text):
    translator = dstrain.Translator.load(parallel_model)
    sources = [source for source, _ in read_pairs(text / "test")][:20]
    for source, found in zip(sources, translator.nbest(sources, 5, iterations=1), strict=True):
        texts, scores = zip(*found, strict=True)
        assert scores == pytest.approx(translator.score([source] * len(texts), texts), abs=1e-4)


def test_the_trace_marks_what_is_masked_again(parallel_model, tmp_path, capfd):
    (tmp_path / "in").write_text("老师买了这本书。\n", "utf-8")
    words = ["translate", str(parallel_model), "--input", str(tmp_path / "in"), "--trace"]
    assert main([*words, "--iterations", "3"]) == 0
    out, err = capfd.readouterr()
    _, *steps = (line.split()[1:] for line in err.splitlines()[:4])
    length = len(steps[0])
    marked = [sum(piece.startswith("[") for piece in step) for step in steps]
    assert marked == [2 * length // 3, length // 3, 0]
    last = err.splitlines()[-1].split(maxsplit=1)[1]
    assert "".join(last.split()).replace("</s>", "") == out.strip()


def test_options_of_the_other_kind_of_model_are_refused(parallel_model, trained, text, capfd):
    def message(model, *flags):
        return refusal(capfd, "translate", model, "--input", text / "dev.zh", *flags)

    assert "--beam does not apply" in message(parallel_model, "--beam", 4)
    for flag in ("--iterations=2", "--length-candidates=2", "--trace", f"--rerank={trained}"):
        assert f"{flag.partition('=')[0]} applies to Mask-Predict" in message(trained, flag)
    assert "autoregressive zh-ja" in message(parallel_model, "--rerank", parallel_model)
    assert "differ in objective" in message(parallel_model, trained)
    assert "--length-candidates 3" in message(parallel_model, "--nbest=3", "--length-candidates=2")


def test_a_model_that_cannot_read_left_to_right(data, text, parallel_model, tmp_path, capfd):
    train_tiny(data, tmp_path, {"model.left_to_right": False}, "mask-predict-tiny")
    pairs = ["--source", text / "dev.zh", "--target", text / "dev.ja"]
    assert "no probability" in refusal(capfd, "score-pairs", tmp_path / "model", *pairs)
    ensemble, alone = map(
        dstrain.Translator.load, ([tmp_path / "model", parallel_model], parallel_model)
    )
    assert ensemble.score(["老师"], ["先生"]) == alone.score(["老师"], ["先生"])
    with pytest.raises(dstrain.UserError, match=r"model\.left_to_right=False, not True"):
        train_tiny(data, tmp_path / "next", {}, "mask-predict-tiny", init=tmp_path / "model")
