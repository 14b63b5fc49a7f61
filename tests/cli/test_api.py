"""The Python functions take what the commands take, and refuse a wrong call as they do."""

import pickle
from pathlib import Path

import pytest
from study_support import SETTINGS, stage
from support import TINY, refusal, site_file, summary

import dstrain
from dstrain import UserError
from dstrain.cli.parser import parse

FUNCTIONS = [name for name in dstrain.__all__ if name.islower()]
MODEL = Path(__file__).parents[1] / "stored" / "format-1" / "translate"


def test_dir_lists_the_functions_and_they_can_go_to_other_processes():
    assert {"train", "score", "Translator", "UserError"} <= set(dir(dstrain))
    assert pickle.loads(pickle.dumps(dstrain.extract)) is dstrain.extract


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_refuses_an_unknown_option_and_surplus_arguments(name):
    with pytest.raises(UserError, match=f"dstrain.{name} has no option colour"):
        getattr(dstrain, name)(colour=1)
    with pytest.raises(UserError, match="too many"):
        getattr(dstrain, name)(*"abcde")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dstrain.score("hyp", lang="ja"), "missing.*'ref'"),
        (lambda: dstrain.score("hyp", ref=None, lang="ja"), "ref cannot take this NoneType"),
        (lambda: dstrain.score(["hyp", 3], ref="ref", lang="ja"), "hypotheses.* int"),
        (lambda: dstrain.evaluate("run", data="data", baem=2), "Did you mean beam"),
        (lambda: dstrain.translate("run", beam="wide"), "beam cannot take this str"),
        (lambda: dstrain.study("zero", out="x", trian="x"), "Did you mean train"),
        (lambda: dstrain.prepare(out="x", mono=["ja"]), "LANG=PATH"),
        (lambda: dstrain.plan("translate-tiny", devices="1,x"), "devices"),
        (lambda: dstrain.plan({"model.widht": 8}), "Did you mean model.width"),
        (lambda: dstrain.demo("/dev/null/demo"), "Check the path"),
        (lambda: dstrain.Translator.load(MODEL, devise="cpu"), "Did you mean device"),
        (lambda: dstrain.Translator.load(MODEL).translate("一个字符串"), "sentences.* str"),
        (lambda: dstrain.Translator.load(MODEL).translate(["书", None]), "NoneType"),
        (lambda: dstrain.Translator.load(MODEL).nbest(["书"], 2, baem=2), "Did you mean beam"),
    ],
)
def test_a_wrong_call_is_a_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_generators_and_any_file_name_are_taken(tmp_path):
    (tmp_path / "a\udcff").write_text("The ferry leaves at six.\n")
    names = map(str, tmp_path.iterdir())
    (scores,) = dstrain.score(names, ref=tmp_path.glob("a*"), lang="en", wat=None)
    assert scores["bleu"] == pytest.approx(100)
    translator = dstrain.Translator.load(MODEL)
    assert translator.translate(iter(["书"]), "2") == translator.translate(("书",), beam=2)


@pytest.mark.slow
def test_a_dict_is_a_recipe_or_a_study(data, text, tmp_path):
    recipe = {"extends": "translate-tiny"} | TINY
    options = {"data": data, "ds_config": "zero0_fp32", "overrides": ["train.max_steps=2"]}
    dstrain.train(recipe, out=tmp_path / "run", nproc=2, **options)
    assert summary(tmp_path / "run")["steps"] == 2
    options |= {"slurm": site_file(tmp_path), "dry_run": True}
    assert "width: 32" in dstrain.train(recipe, out=tmp_path / "job", **options)["script"]
    corpus = {"src": "zh", "tgt": "ja", "train": text / "train", "dev": text / "dev"}
    study = {"settings": SETTINGS, "stages": {"a": stage()}}
    found = dstrain.study(study, out=tmp_path / "study", dry_run=True, **corpus)
    assert [row["stage"] for row in found["stages"]] == ["data", "a", "a: evaluate"]


def test_a_second_input_does_not_displace_the_first(capfd):
    assert "--data takes one" in refusal(capfd, "evaluate", "run", "--data=a", "--data=b")


def test_keys_may_follow_a_flag_of_several_values():
    keys = ["train.max_steps=5", "seed=2"]
    flags = ["--out", "optimizer.lr=1", "--test", "news.2020=a", "b"]
    _, options = parse(["study", "nakazawa", *flags, *keys])
    assert options == {"words": [*keys, "nakazawa"], "out": flags[1], "test": flags[3:]}
