"""Averaging, ensembles, n-best lists, pair scores, `distil`, mixing and `evaluate`."""

import json
import os
import shutil
from collections import Counter

import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file
from support import (
    assert_same_run,
    best_weights,
    distance,
    last_checkpoint,
    metrics,
    read_pairs,
    refusal,
    summary,
    tiny_task,
    train_arguments,
    train_tiny,
    train_until_crash,
)

import dstrain
from dstrain.cli.main import main
from dstrain.commands.distillation import Distillation
from dstrain.config.recipe import load_recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.decoding import beam
from dstrain.model.inputs import sentence_bounds
from dstrain.model.stored import StoredModel
from dstrain.training.feed import Feed
from dstrain.training.task import Task
from dstrain.training.validation import Validator


@pytest.fixture(scope="module")
def sources(text):
    return [source for source, _ in read_pairs(text / "test")]


@pytest.fixture(scope="module")
def weak(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("weak")
    train_tiny(data, out, {"train.max_steps": 40, "valid.every_steps": 4, "average.keep": 3})
    return out


@pytest.fixture(scope="module")
def other_vocabulary(text, tmp_path_factory):
    """ja to zh: a corpus, and a model that back-translates."""
    data, run = tmp_path_factory.mktemp("reverse-data"), tmp_path_factory.mktemp("reverse")
    splits = {split: text / split for split in ("train", "dev")}
    dstrain.prepare(out=data, src="ja", tgt="zh", vocab_size=550, **splits)
    train_tiny(data, run, {"train.max_steps": 60})
    return data, run


def mean_of(run, steps):
    files = [load_file(run / "snapshots" / f"step-{step:09d}.safetensors") for step in steps]
    return {name: sum(each[name] for each in files) / len(files) for name in files[0]}


def test_averaging_the_best_or_the_last(data, tmp_path, monkeypatch):
    scores = iter([5, 9, 1, 8, 2, 3, 0])
    monkeypatch.setattr(Validator, "__call__", lambda *_: {"dev_loss": 1, "dev_bleu": next(scores)})
    run = tmp_path / "run"
    train_tiny(data, run, {"valid.every_steps": 1, "average": {"keep": 2, "final": "last"}})
    assert len(os.listdir(run / "snapshots")) == 4
    assert (summary(run)["best_step"], summary(run)["averaged_steps"]) == (2, None)
    for choice, steps in (("best", [2, 4]), ("last", [5, 6])):
        assert dstrain.average(run, out=tmp_path / choice, **{choice: 2}) == [
            f"step {step}" for step in steps
        ]
        averaged = StoredModel.load(tmp_path / choice).transformer.state_dict()
        assert distance(averaged, mean_of(run, steps)) < 1e-6


def test_a_run_ends_with_its_average_if_that_is_better(data, tmp_path, monkeypatch):
    losses = iter([5, 2, 3, 1])
    monkeypatch.setattr(Validator, "__call__", lambda *_: {"dev_loss": next(losses)})
    settings = {"valid.every_steps": 2, "average": {"keep": 2, "final": "best"}}
    assert train_tiny(data, tmp_path, settings)["averaged_steps"] == [4, 6]
    assert distance(best_weights(tmp_path), mean_of(tmp_path, [4, 6])) < 1e-6


def test_the_last_checkpoints_can_be_averaged_too(data, tmp_path):
    run = tmp_path / "run"
    train_tiny(data, run, {"checkpoint": {"every_steps": 2, "keep": 3}, "average.keep": 0})
    assert dstrain.average(run, out=tmp_path / "three", last=3) == ["step 2", "step 4", "step 6"]
    dstrain.average(run, out=tmp_path / "one", last=1)
    assert distance(load_file(tmp_path / "one" / "model.safetensors"), best_weights(run)) == 0


@pytest.mark.slow
def test_models_that_do_not_match_are_refused(
    data, trained, weak, other_vocabulary, tmp_path, capfd
):
    out = ["--out", tmp_path / "mean"]
    assert "model.width (64 and 32)" in refusal(capfd, "average", trained, weak, *out)
    assert "kept its best 3" in refusal(capfd, "average", weak, "--best", 4, *out)
    assert "--best N or --last N" in refusal(capfd, "average", weak, *out)
    assert "exists" in refusal(capfd, "average", weak, "--last", 2, "--out", trained)
    train_tiny(data, tmp_path / "stranger", {"seed": 2})
    assert "trained apart" in refusal(capfd, "average", weak, tmp_path / "stranger", *out)
    message = refusal(capfd, "evaluate", weak, other_vocabulary[1], "--data", data)
    assert "languages (zh-ja and ja-zh)" in message and "vocabulary" in message
    assert not (tmp_path / "mean").exists()


def test_an_ensemble_averages_probabilities(trained, weak, sources):
    alone, twice = (dstrain.Translator.load([weak] * count) for count in (1, 2))
    for ours, theirs in zip(twice.nbest(sources, 3), alone.nbest(sources, 3), strict=True):
        assert ours == [(text, pytest.approx(score, abs=1e-5)) for text, score in theirs]
    # An empty translation is one token, EOS.
    blanks = [""] * len(sources)
    mixed, *parts = (
        torch.tensor(dstrain.Translator.load(run).score(sources, blanks))
        for run in ([trained, weak], trained, weak)
    )
    torch.testing.assert_close(mixed, (sum(part.exp() for part in parts) / 2).log())


@pytest.mark.parametrize(("beam", "penalty"), [(1, 1.0), (4, 1.0), (4, 0.0), (4, 1.5)])
@pytest.mark.slow
def test_a_decoded_sentence_scores_the_same_when_given(trained, weak, sources, beam, penalty):
    for run in (weak, [trained, weak]):
        translator = dstrain.Translator.load(run)
        lists = translator.nbest(sources, beam, beam=beam, length_penalty=penalty)
        best = translator.translate(sources, beam, length_penalty=penalty)
        assert [found[0].text for found in lists] == best
        for source, found in zip(sources, lists, strict=True):
            texts, scores = map(list, zip(*found, strict=True))
            assert scores == sorted(scores, reverse=True) and len(set(texts)) == len(texts)
            given = translator.score([source] * len(texts), texts, penalty)
            assert given == pytest.approx(scores, abs=1e-3)


def test_a_batch_that_does_not_fit_is_halved(trained, sources, monkeypatch):
    translator = dstrain.Translator.load(trained)
    expected, search = translator.translate(sources), beam.beam_search

    def cramped(models, batch, *options):
        if len(batch) > 6:
            raise torch.OutOfMemoryError
        return search(models, batch, *options)

    monkeypatch.setattr(beam, "beam_search", cramped)
    assert translator.translate(sources) == expected


def test_a_higher_length_penalty_gives_longer_output(weak, sources):
    translator = dstrain.Translator.load(weak)
    short, long = ("".join(translator.translate(sources, length_penalty=a)) for a in (0, 3))
    assert len(short) < len(long)


def test_nbest_and_score_pairs_on_the_command_line(trained, sources, tmp_path, capfd):
    source, target = tmp_path / "in.zh", tmp_path / "out.ja"
    source.write_text(f"{sources[0]}\n\n{sources[1]}\n", "utf-8")
    assert main(["translate", str(trained), "--input", str(source), "--nbest", "2"]) == 0
    rows = [line.split("\t") for line in capfd.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == ["1", "1", "2", "3", "3"]
    target.write_text(f"{rows[1][2]}\n\n{rows[3][2]}\n", "utf-8")
    command = ["score-pairs", str(trained), "--source", str(source), "--target", str(target)]
    assert main(command) == 0
    first, _, last = map(float, capfd.readouterr().out.split())
    assert [first, last] == pytest.approx([float(rows[1][1]), float(rows[3][1])], abs=1e-4)
    target.write_text("一\n", "utf-8")
    assert "has 3 lines but" in refusal(capfd, *command)
    target.write_text("一\n一\n" + "本を" * 3000, "utf-8")
    assert "line 3: the pair is longer" in refusal(capfd, *command)


@pytest.fixture(scope="module")
def distilled(data, trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("distilled")
    dstrain.distil(trained, data=data, out=out, beam=1)
    return out


@pytest.mark.slow
def test_distil_replaces_training_targets_only(data, trained, distilled):
    sources, targets = zip(*dstrain.show(distilled), strict=True)
    assert list(sources) == [source for source, _ in dstrain.show(data)]
    assert list(targets) == dstrain.Translator.load(trained).translate(sources, beam=1)
    for split in ("dev", "test"):
        assert list(dstrain.show(distilled, split)) == list(dstrain.show(data, split))
    assert (distilled / "vocab.model").read_bytes() == (data / "vocab.model").read_bytes()


@pytest.mark.slow
def test_distil_resumes_on_other_ranks(data, trained, distilled, tmp_path, monkeypatch, capfd):
    translate = Distillation._result
    monkeypatch.setattr(Distillation, "_result", lambda self, at: translate(self, [0][at]))
    with pytest.raises(IndexError):
        dstrain.distil(trained, data=data, out=tmp_path, beam=1)
    dstrain.distil(trained, data=data, out=tmp_path, beam=1, nproc=3)
    assert "2 of 3 blocks are left" in capfd.readouterr().err
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(distilled))
    assert (tmp_path / "manifest.json").read_bytes() == (distilled / "manifest.json").read_bytes()
    dstrain.distil(trained, data=data, out=tmp_path, beam=1)
    assert "up to date" in capfd.readouterr().err
    common = ["distil", trained, "--data", data]
    assert "--overwrite" in refusal(capfd, *common, "--out", tmp_path, "--beam", 2)
    assert "would replace --data" in refusal(capfd, *common, "--out", data, "--overwrite")
    assert "stay as they are" in refusal(capfd, *common, "--out", tmp_path / "x", "--split", "dev")


@pytest.mark.slow
def test_back_translation_keeps_the_real_text_as_the_target(data, text, other_vocabulary, tmp_path):
    dstrain.prepare(out=tmp_path / "mono", mono={"ja": text / "mono.ja"}, vocab=data)
    for corpus, split in ((data, "mono.ja"), (tmp_path / "mono", None)):
        out = tmp_path / str(split)
        manifest = dstrain.distil(other_vocabulary[1], data=corpus, out=out, split=split, beam=1)
        real = {line for (line,) in dstrain.show(corpus, "mono.ja")}
        targets = {target for _, target in dstrain.show(out)}
        assert manifest.languages == ["zh", "ja"] and len(real) / 2 < len(targets & real)
        assert targets <= real


def test_corpora_mix_by_weight(data, text, tmp_path):
    splits = {"train": text / "test", "dev": text / "dev"}
    dstrain.prepare(out=tmp_path, src="zh", tgt="ja", vocab=data, **splits)
    small = {tuple(ids) for ids in PreparedCorpus(tmp_path).read_split("train")[0].to_lists()}
    for weights, expected in (([3, 1], 0.25), (None, 40 / 2540)):
        recipe = tiny_task(data).recipe
        recipe = load_recipe("translate-tiny", recipe.model_dump() | {"data.weights": weights})
        task = Task.plan(recipe, PreparedCorpus(data), PreparedCorpus(tmp_path))
        objective = task.new_objective()
        shape, seen = task.row_shape(objective), Counter()
        feed = Feed(task, objective, shape, range(shape.rows), 1)
        for _ in range(600):
            for batch in next(feed).batches:
                packed = batch.inputs[0]
                rows = [packed.tokens[start:stop] for start, stop in sentence_bounds(packed).T]
                seen[all(tuple(row[:-1].tolist()) in small for row in rows)] += 1
        assert seen[True] / seen.total() == pytest.approx(expected, abs=0.04)


def test_a_mixed_run_resumes_and_refuses_corpora_that_differ(
    data, distilled, other_vocabulary, tmp_path, capfd
):
    settings = {"data.weights": [1, 2], "checkpoint.every_steps": 2}
    train_tiny([data, distilled], tmp_path / "whole", settings)
    train_until_crash([data, distilled], tmp_path / "broken", settings, 4)
    train_tiny([data, distilled], tmp_path / "broken", settings)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert last_checkpoint(tmp_path / "whole").state["cursors"].keys() == {"train", "train 2"}
    arguments = train_arguments(data, tmp_path / "new")
    assert "vocabulary" in refusal(capfd, *arguments, "--data", other_vocabulary[0])
    assert "2 weights for 1" in refusal(capfd, *arguments, "data.weights=1,2")


def test_evaluate_records_in_the_run_folder_and_in_mlflow(data, text, tmp_path, capfd):
    run = tmp_path / "run"
    tracked = {"tracking": {"mlflow": True, "experiment": "evaluated"}, "train.max_steps": 40}
    train_tiny(data, run, tracked)
    assert main(["evaluate", str(run), "--data", str(data), "--beam", "1", "--json"]) == 0
    splits = json.loads(capfd.readouterr().out)["splits"]
    assert list(splits) == ["dev", "test"] and splits["dev"]["bleu"] == metrics(run, "dev_bleu")[-1]
    (folder,) = run.glob("evaluations/[!.]*")
    (scored,) = dstrain.score(folder / "test.output.txt", ref=text / "test.ja", lang="ja")
    assert scored == {key: splits["test"].get(key, scored["file"]) for key in scored}

    by_letter = dstrain.evaluate(run, data=data, split="test", segmenter="sed 's/。/ &/'")
    assert len(list(run.glob("evaluations/[!.]*"))) == 2
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    (found,) = client.search_runs([client.get_experiment_by_name("evaluated").experiment_id])
    assert found.info.status == "FINISHED" and found.data.metrics["test/sentences_per_second"] > 0
    assert found.data.metrics["test/bleu"] == splits["test"]["bleu"]
    (other,) = (key[:-5] for key in found.data.metrics if key[:5] + key[-5:] == "test-/bleu")
    assert found.data.metrics[f"{other}/bleu"] == by_letter["splits"]["test"]["bleu"]
    assert "tok:sed" in found.data.tags[f"evaluation.{other}.signature"]
    assert len(client.list_artifacts(found.info.run_id, f"evaluations/{folder.name}")) == 2

    copy = shutil.copytree(run / "model", tmp_path / "copy")
    assert dstrain.evaluate(copy, data=data, beam=1)["splits"].keys() == splits.keys()
