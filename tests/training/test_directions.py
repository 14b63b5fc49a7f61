"""Several directions in one model."""

import re
import shutil
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from rank_jobs import run_on_ranks
from support import (
    assert_same_run,
    randomised,
    read_pairs,
    refusal,
    summary,
    tiny_settings,
    train_arguments,
    train_tiny,
    train_until_crash,
    write_pairs,
)

import dstrain
from dstrain.base.directions import Directions
from dstrain.base.errors import UserError
from dstrain.cli.main import main
from dstrain.config.recipe import load_recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import slice_block
from dstrain.model.inputs import sentence_bounds
from dstrain.objectives.base import Row
from dstrain.training.feed import Feed
from dstrain.training.task import Task

BOTH = {"data.both_directions": True}
WAYS = ["zh-ja", "ja-zh", "ja-en", "en-ja"]
RECIPES = {"translate-tiny": {}, "mask-predict-tiny": {}, "mlm-tiny": {"objective.name": "tlm"}}


@pytest.fixture(scope="module")
def corpora(text, tmp_path_factory):
    """zh to ja with some monolingual text, and a quarter as many pairs of ja to en."""
    folder = tmp_path_factory.mktemp("directions")
    texts = {language: [text / f"train.{language}"] for language in ("zh", "ja", "en")}
    dstrain.vocab(out=folder / "vocab", texts=texts, vocab_size=700)
    common = {"dev": text / "dev", "test": text / "test", "vocab": folder / "vocab"}
    write_pairs(folder / "mono", read_pairs(text / "mono")[:60])
    mono = {"mono": {"ja": folder / "mono.ja"}, "mono_add_train": False}
    dstrain.prepare(out=folder / "jc", src="zh", tgt="ja", train=text / "train", **mono, **common)
    few = write_pairs(folder / "few", read_pairs(text / "train", ("ja", "en"))[:600], ("ja", "en"))
    dstrain.prepare(out=folder / "je", src="ja", tgt="en", train=few, **common)
    dstrain.prepare(out=folder / "tagged", src="ja", tgt="en", train=few, tag="<law>", **common)
    return [folder / "jc", folder / "je"]


@pytest.fixture(scope="module")
def joint(corpora, tmp_path_factory):
    out = tmp_path_factory.mktemp("joint")
    shape = {"width": 64, "feed_forward_width": 128}
    train_tiny(corpora, out, BOTH | {"train.max_steps": 250, "model": shape, "log.every_steps": 50})
    return out


def plan(corpora, overrides=BOTH, recipe="translate-tiny", **parents):
    settings = load_recipe(recipe, tiny_settings(recipe) | RECIPES[recipe] | overrides)
    return Task.plan(settings, *map(PreparedCorpus, corpora), **parents)


def batches(task, count):
    objective = task.new_objective()
    shape = task.row_shape(objective)
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed:
        return [batch for _ in range(count) for batch in next(feed).batches]


def sentences(task, count):
    """The direction and the tokens of each pair."""
    languages = task.model_config.languages
    for batch in batches(task, count):
        for spans in zip(*(sentence_bounds(side).T for side in batch.inputs), strict=True):
            sides = list(zip(batch.inputs, spans, strict=True))
            way = "-".join(languages[side.languages[start]] for side, (start, _) in sides)
            yield way, tuple(each for side, (a, b) in sides for each in side.tokens[a:b].tolist())


def language_of(line):
    return "ja" if re.search("[ぁ-ん]", line) else "en" if line.isascii() else "zh"


@pytest.mark.parametrize("temperature", [1, 2, None])
def test_directions_are_drawn_by_temperature(corpora, temperature):
    task = plan(corpora, BOTH | {"data.temperature": temperature})
    seen = Counter()
    for way, tokens in sentences(task, 150):
        seen[way] += len(tokens) - 2
    sizes = np.repeat([sum(PreparedCorpus(each).split("train").tokens) for each in corpora], 2)
    wanted = sizes ** (1 / (temperature or np.inf))
    shares = [seen[way] / seen.total() for way in WAYS]
    assert shares == pytest.approx(wanted / wanted.sum(), abs=0.015)


def test_an_epoch_reads_each_pair_once_in_each_direction(corpora):
    task = plan(corpora, BOTH | {"data.temperature": 1})
    steps = sum(task.tokens_per_side(task.new_objective())) // 1100
    seen = Counter(sentences(task, steps))
    assert seen.total() == pytest.approx(task.sentences, rel=0.03)
    assert len(seen) > 0.97 * task.sentences


def test_weights_replace_the_temperature_and_a_tagged_corpus_is_not_reversed(corpora):
    tagged = corpora[0].with_name("tagged")
    task = plan([corpora[0], tagged], BOTH | {"data.weights": [1, 3]})
    weights = {str(source.direction): source.weight for source in task.sources.values()}
    assert weights == {"zh-ja": 0.5, "ja-zh": 0.5, "ja-en": 3}
    with pytest.raises(UserError, match="with a tag is not reversed"):
        plan([tagged])


def test_a_directions_first_corpus_gives_its_dev_set(corpora):
    task = plan([*corpora, corpora[0].with_name("tagged")], {})
    assert {name: each.corpus.location for name, each in task.dev_sets.items()} == {
        "dev zh-ja": str(corpora[0]),
        "dev ja-en": str(corpora[1]),
    }


@pytest.mark.parametrize("recipe", RECIPES)
def test_mixed_batches_have_one_shape_and_little_padding(corpora, recipe):
    task = plan(corpora, BOTH | {"objective.full_output_every": 1}, recipe)
    made = batches(task, 100)
    assert task.model_config.model.language_embeddings
    assert len({batch.layout for batch in made}) == 1
    padding, tokens = np.sum([(batch.counts.padding, batch.counts.tokens) for batch in made], 0)
    # Mask-Predict keeps spare room for its length tokens.
    assert padding / tokens < (0.2 if "mask" in recipe else 0.08)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_mixed_batch_has_the_loss_of_its_directions_apart(corpora, recipe):
    task = plan(corpora, recipe=recipe)
    objective = randomised(task.new_objective()).eval()
    rows = [
        Row(objective.frame(slice_block(each.read(), 0, 3 + seed)), each.direction, [seed])
        for seed, each in enumerate(task.dev_sets.values())
    ]
    with torch.no_grad():
        parts = [rows, *([row] for row in rows)]
        whole, *apart = (objective(objective.collate(each, [400, 400]))["loss"] for each in parts)
    torch.testing.assert_close(whole, sum(apart))


def test_a_parents_language_tokens_stand_in_for_language_embeddings(corpora):
    tokens = {"zho_Hans": 5, "zho_Hant": 6, "jpn_Jpan": 7, "eng_Latn": 8}
    task = plan(corpora, language_tokens=tokens)
    assert not task.model_config.model.language_embeddings
    ids = {"zh": 5, "ja": 7, "en": 8}
    for way, pieces in sentences(task, 3):
        after_source = pieces.index(task.vocabularies["ja"].special.end) + 1
        assert [pieces[0], pieces[after_source + 1]] == [ids[each] for each in way.split("-")]
    parallel = plan(corpora, recipe="mask-predict-tiny", language_tokens=tokens).model_config
    assert parallel.model.language_embeddings and not parallel.language_tokens
    with pytest.raises(UserError, match=r"know the language 'zh'.* jpn_Jpan, eng_Latn"):
        plan(corpora, language_tokens={"jpn_Jpan": 7, "eng_Latn": 8})


def test_the_mean_of_each_directions_scores_picks_the_model(joint, corpora):
    scores = summary(joint)
    for name in ("dev_bleu", "dev_loss"):
        assert scores[name] == pytest.approx(np.mean([scores[f"{name}_{way}"] for way in WAYS]))
    for flags, way in (({}, "ja-en"), ({"tgt": "ja"}, "en-ja")):
        dev = dstrain.evaluate(joint, data=corpora[1], split="dev", beam=1, **flags)["splits"][
            "dev"
        ]
        assert (dev["direction"], dev["bleu"]) == (way, scores[f"dev_bleu_{way}"])


def test_output_is_in_the_language_asked_for(joint, text, capfd):
    translator = dstrain.Translator.load(joint, src="ja", tgt="en")
    for source, target in (way.split("-") for way in WAYS):
        lines = (text / f"test.{source}").read_text("utf-8").splitlines()
        outputs = translator.translate(lines, src=source, tgt=target)
        assert set(map(language_of, outputs)) == {target}
    (line,), files = lines[:1], ["--source", text / "test.en", "--target", text / "test.ja"]
    ((best,),) = translator.nbest([line], 1, src="en", tgt="ja")
    score = dstrain.Translator.load(joint).score([line], [best.text], src="en")
    assert score == pytest.approx([best.score], abs=1e-4)
    assert language_of(*translator.translate([best.text])) == "en"
    assert main(["translate", str(joint), "--src", "eng", "--input", str(text / "test.en")]) == 0
    assert capfd.readouterr().out.splitlines() == outputs
    assert main(["score-pairs", str(joint), "--src", "en", *map(str, files)]) == 0
    assert len(capfd.readouterr().out.split()) == len(lines)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ([], "give --src and --tgt."),
        (["--src", "ja"], "give --tgt."),
        (["--src", "ko"], "does not know the language 'ko'"),
        (["--src", "zh", "--tgt", "en"], "never learnt to translate from zh into en"),
    ],
)
def test_a_wrong_direction_is_refused_with_the_models_own(
    joint, text, tmp_path, capfd, flags, problem
):
    files = "--input", text / "test.ja", "--output", tmp_path / "out"
    message = refusal(capfd, "translate", joint, *files, *flags)
    assert problem in message and ", ".join(WAYS) in message
    assert not list(tmp_path.iterdir())


def test_corpora_that_do_not_fit_are_refused(joint, corpora, data, tmp_path, capfd):
    for command, *out in (["evaluate"], ["distil", "--out", tmp_path / "out"]):
        common = command, joint, "--data", corpora[0], *out
        assert "is zh-ja. Give --src" in refusal(capfd, *common, "--tgt", "en")
        assert "not know the language" in refusal(capfd, *common, "--src", "ko")
    arguments = train_arguments(data, tmp_path / "run", None, "--data", str(corpora[1]))
    assert "`dstrain vocab`" in refusal(capfd, *arguments)
    assert not list(tmp_path.iterdir())


def test_a_model_of_any_pair_finds_its_spelling_of_a_language():
    directions = Directions(["zho_Hans", "zho_Hant", "jpn_Jpan"], None)
    assert directions.choose("zh-TW", "ja") == ("zho_Hant", "jpn_Jpan")
    with pytest.raises(UserError, match=r"give --tgt\. It translates between any two of zho_Hans"):
        directions.choose("zh", None)


def test_a_model_back_translates_for_itself_and_tags_the_sources(joint, corpora, tmp_path):
    common = {"data": corpora[0], "split": "mono.ja", "beam": 1}
    dstrain.distil(joint, out=tmp_path / "tagged", **common)
    dstrain.distil(joint, out=tmp_path / "plain", tag="", **common)
    sources, targets = zip(*dstrain.show(tmp_path / "plain"), strict=True)
    assert list(sources) == dstrain.Translator.load(joint).translate(targets, 1, tgt="zh")
    assert len(targets) > 40 and set(map(language_of, targets)) == {"ja"}
    tagged = [source.partition("<bt>") for source, _ in dstrain.show(tmp_path / "tagged")]
    assert [(before, after.strip()) for before, _, after in tagged] == [("", x) for x in sources]
    assert list(plan([corpora[0], tmp_path / "tagged"]).sources)[2:] == ["train 2"]


def test_a_teacher_does_not_read_a_corpus_tag_which_is_kept(joint, corpora, tmp_path):
    made = {}
    for name in ("je", "tagged"):
        dstrain.distil(joint, data=corpora[0].with_name(name), out=tmp_path / name, beam=1)
        made[name] = sorted(dstrain.show(tmp_path / name))
    assert all(source.startswith("<law>") for source, _ in made["tagged"])
    assert [(a.removeprefix("<law>").strip(), b) for a, b in made["tagged"]] == made["je"]


EXACT = BOTH | {"model.activation": "gelu", "optimizer.eps": 1e-4, "checkpoint.every_steps": 3}


def test_a_run_resumes_exactly(corpora, tmp_path):
    # Updates so large that streams move on to their next pools.
    settings = EXACT | {"model.dropout": 0.1, "train.tokens_per_update": 6000}
    train_tiny(corpora[1], tmp_path / "whole", settings)
    train_until_crash(corpora[1], tmp_path / "broken", settings, 5)
    train_tiny(corpora[1], tmp_path / "broken", settings)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.slow
def test_ranks_and_stages_train_the_same_model(corpora, tmp_path):
    train_tiny(corpora, tmp_path / "one", EXACT)
    later = shutil.ignore_patterns("summary.json", "model", "step-*6")
    shutil.copytree(tmp_path / "one", tmp_path / "resumed", ignore=later)
    job = {"data": corpora, "overrides": EXACT | {"train.micro_batch_tokens": 1}}
    jobs = [
        job | {"out": tmp_path / name, "ds_config": f"zero{stage}_fp32", "replays": stage == 1}
        for name, stage in (("replayed", 1), ("sharded", 3), ("resumed", 2))
    ]
    run_on_ranks(2, jobs, tmp_path)
    for each in jobs:
        assert_same_run(each["out"], tmp_path / "one", 2e-5)
