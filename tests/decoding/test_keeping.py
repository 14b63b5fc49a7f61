"""What must be copied, glossaries, minimum Bayes risk and tuned searches."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import CHRF
from support import ZH_JA, metrics, read_pairs, summary, train_tiny

import dstrain
from dstrain.base.languages import Direction
from dstrain.decoding.candidates import Candidate
from dstrain.decoding.glossary import Glossary
from dstrain.decoding.keeping import translate_keeping, without_overlaps
from dstrain.decoding.mbr import pairwise_chrf
from dstrain.decoding.spans import copied_spans
from dstrain.model.stored import StoredModel
from dstrain.runs.records import Provenance

THINGS = ["https://example.org/a7?b=1!2", "ai@example.org", "90817", "👩‍💻", "Ωμέγα", "∰"]


def spans_of(sentence, direction=ZH_JA):
    return without_overlaps(copied_spans(sentence, direction, lambda symbol: symbol == "×"))


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("见https://a.org/b_(c)。或(www.a.org), 吧", ["https://a.org/b_(c)", "www.a.org"]),
        ("[a](http://a.org/x). 写给a.b+c@d.co.jp.", ["http://a.org/x", "a.b+c@d.co.jp"]),
        ("１２３４５，3.1415 和 1,234,567", ["１２３４５，3.1415", "1,234,567"]),
        ("123 个，50000 元，1234万人", []),
        ("🇯🇵👍🏽 和 1️⃣", ["🇯🇵👍🏽", "1️⃣"]),
        ("Лев Толстой 说 café 的ラーメン々", ["Лев Толстой"]),
        ("2×3 ∰ a+b", ["∰"]),
    ],
)
def test_what_is_copied(sentence, expected):
    assert [span.text for span in spans_of(sentence)] == expected


def test_a_language_s_own_script_is_translated():
    assert not spans_of("Лев Толстой", Direction("ru", "ja"))
    assert not spans_of("Лев Толстой", Direction("src", "tgt"))


def kept(sentence, model, language="en"):
    def translate(lines):
        return [[Candidate(text, -rank) for rank, text in enumerate(model(x))] for x in lines]

    return translate_keeping(translate, [sentence], [spans_of(sentence)], language)[0][0].text


@pytest.mark.parametrize("output", ["90,817 yen", "９０８１７円", "90 817 yens", "1 , 90817 ."])
def test_a_respelt_number_is_left_alone(output):
    assert kept("90817円", lambda _: [output]) == output


def test_a_lower_hypothesis_or_a_stand_in_or_an_insertion_supplies_what_is_lost():
    assert kept("90817円", lambda _: ["908170 yen", "90817 yen"]) == "90817 yen"

    # The sentence's own X and 12 cannot stand in.
    def copies_short_words(line):
        return [" ".join(word for word in line.split() if len(word) < 3)]

    assert kept("X 12 Ωμέγα 90817 on", copies_short_words) == "X 12 Ωμέγα 90817 on"
    assert kept("彼は90817円を払った。", lambda _: ["he paid 1000 yen ."]) == "he paid 90817 yen ."
    assert kept("これは🐙", lambda _: ["this is ."]) == "this is 🐙 ."


@given(
    parts=st.lists(st.sampled_from([*THINGS, "12345", "书", "X", "12"]), max_size=40),
    output=st.text("ab 本のX12345.。", max_size=30),
    language=st.sampled_from(["en", "ja"]),
)
def test_whatever_a_model_says_nothing_is_lost(parts, output, language):
    sentence = " 和 ".join(parts)
    result = kept(sentence, lambda _: [output], language)
    assert all(span.is_in(result) for span in spans_of(sentence))


@pytest.mark.parametrize("model", ["trained", "parallel_model"])
def test_real_models_keep_things_and_terms(text, request, model):
    run = request.getfixturevalue(model)
    sources = [source for source, _ in read_pairs(text / "test")][: len(THINGS)]
    lines = [f"{thing} {source}" for thing, source in zip(THINGS, sources, strict=True)]
    translator = dstrain.Translator.load(run)
    for thing, found in zip(THINGS, translator.nbest(lines, 3), strict=True):
        assert found and all(thing in each.text for each in found)
    assert not any(map(str.__contains__, translator.translate(lines, no_copy=True), THINGS))
    assert translator.translate(sources) == translator.translate(sources, no_copy=True)
    with_terms = dstrain.Translator.load(run, terms={sources[0][:2]: "特別な語"})
    assert "特別な語" in with_terms.translate(sources[:1])[0]


@pytest.mark.parametrize(
    "content",
    [
        "文件\tファイル\n文件夹\tフォルダー\n",
        '\ufeffzh\tja\r\n\r\n文件 \tファイル\t\r\n文件\tファイル\r\n"文件夹"\tフォルダー',
        "Japanese\tChinese\nファイル\t文件\nフォルダー\t文件夹\n",
    ],
)
def test_a_glossary_as_users_save_it(tmp_path, content):
    (path := tmp_path / "terms.tsv").write_bytes(content.encode())
    spans = Glossary.of(path, ZH_JA).spans("文件在文件夹里")
    assert [span[:3] for span in spans] == [(0, 2, "ファイル"), (3, 6, "フォルダー")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("文件,ファイル\n", "line 1: write a source term, a tab"),
        ("文件\tファイル\n文件\t文書\n", "line 2: 文件 is already ファイル"),
        ('"文件\tファイル\n', "quotation mark"),
        ("\n", "holds no terms"),
    ],
)
def test_a_doubtful_glossary_is_refused(tmp_path, content, message):
    (path := tmp_path / "terms.tsv").write_text(content, "utf-8")
    with pytest.raises(dstrain.UserError, match=message):
        Glossary.of(path, ZH_JA)


def test_terms_match_whole_words():
    spans = Glossary({"cat": "猫", "US": "米国"}).spans("Cat, scatter cats us US的cat")
    assert [span.text for span in spans] == ["猫", "米国", "猫"]


@given(st.lists(st.text("ab 本", max_size=12), min_size=1, max_size=4))
def test_pairwise_chrf_is_sacrebleu_s(texts):
    expected = [[CHRF().sentence_score(x, [y]).score / 100 for y in texts] for x in texts]
    np.testing.assert_allclose(pairwise_chrf(texts), expected, atol=1e-6)


def test_mbr_takes_the_hypothesis_that_agrees_best(trained, text):
    translator = dstrain.Translator.load(trained)
    sources = [source for source, _ in read_pairs(text / "test")][:8]
    lists = [[each.text for each in found] for found in translator.nbest(sources, 8)]
    expected = [texts[pairwise_chrf(texts).mean(1).argmax()] for texts in lists]
    assert translator.translate(sources, mbr=8) == expected != [texts[0] for texts in lists]
    with pytest.raises(dstrain.UserError, match="Remove --beam"):
        translator.translate(sources, beam=3, mbr=8)


def test_tuned_options_are_the_default_until_the_weights_change(trained, data, tmp_path):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    record = dstrain.evaluate(model, data=data, tune=True, length_penalty=0.3, split="dev")
    translator = dstrain.Translator.load(model)
    assert translator.options().describe().items() <= record["search"].items()
    assert translator.options().length_penalty == 0.3
    assert translator.options(length_penalty=2).length_penalty == 2
    assert translator.options(12).beam == 12
    others = [dstrain.evaluate(model, data=data, split="dev", beam=x) for x in (2, 5, 10)]
    assert record["splits"]["dev"]["bleu"] == max(x["splits"]["dev"]["bleu"] for x in others)
    stored = StoredModel.load(model)
    stored.transformer.tokens.weight.data += 1
    stored.save(model, Provenance())
    assert dstrain.Translator.load(model).options().length_penalty == 1


def test_chrf_can_pick_the_model(data, tmp_path):
    train_tiny(data, tmp_path, {"valid.metric": "chrf", "valid.every_steps": 2})
    assert summary(tmp_path)["dev_chrf"] == max(metrics(tmp_path, "dev_chrf")) > 0
