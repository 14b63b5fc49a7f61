"""`dstrain score`."""

import json
import math
import random

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from support import refusal

import dstrain
from dstrain.cli.main import main
from dstrain.evaluation.bootstrap import resampled_bleu
from dstrain.evaluation.ribes import align, sentence_ribes
from dstrain.evaluation.scores import Scorer
from dstrain.evaluation.wat import after_segmenting, before_segmenting

REFERENCES = {
    "ja": ["先生は図書館で新しい本を２冊借りました。", "学生は明日この地図を使いますか。"],
    "zh": ["老师在图书馆借了两本新的书。", "学生明天会用这张地图吗？"],
    "en": ["The teacher borrowed two new books.", "Will the student use this map tomorrow?"],
}


def write(path, lines, ending="\n"):
    path.write_bytes("".join(line + ending for line in lines).encode())
    return path


@pytest.mark.parametrize(
    ("code", "tokenizer"),
    [("ja", "ja-mecab"), ("ja-JP", "ja-mecab"), ("zh_CN", "zh"), ("en", "13a")],
)
def test_scores_are_sacrebleus_with_the_right_tokeniser(tmp_path, code, tokenizer):
    references = REFERENCES[code[:2]]
    outputs = [references[0], references[1][3:]]
    (result,) = dstrain.score(
        write(tmp_path / "hyp", outputs), ref=write(tmp_path / "ref", references), lang=code
    )
    assert (
        50
        < result["bleu"]
        == sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenizer).score
        < 100
    )
    assert result["chrf"] == sacrebleu.corpus_chrf(outputs, [references]).score
    assert f"tok:{tokenizer}" in result["signature"]


def test_json_has_p_values_and_identical_outputs_are_not_significant(tmp_path, text, capfd):
    references = (text / "test.ja").read_text("utf-8").splitlines()
    first = write(tmp_path / "first", [line[4:] for line in references])
    messy = write(
        tmp_path / "messy",
        ["\ufeff" + references[0][4:], *(line[4:] for line in references[1:]), ""],
        "\r\n",
    )
    files = [str(path) for path in (text / "test.ja", first, messy, text / "test.ja")]
    assert main(["score", "--lang", "ja", "--ref", *files, "--json"]) == 0
    base, same, perfect = json.loads(capfd.readouterr().out)
    assert "p_value" not in base
    assert (same["bleu"], same["p_value"]) == (base["bleu"], 1)
    assert perfect["bleu"] == pytest.approx(100) and perfect["p_value"] < 0.01


def test_bad_input_is_refused(tmp_path, capfd):
    reference, short = (
        write(tmp_path / "ref", REFERENCES["ja"]),
        write(tmp_path / "short", ["一行"]),
    )
    assert "short has 1 lines but" in refusal(
        capfd, "score", "--lang", "ja", "--ref", reference, short
    )
    assert "holds no text" in refusal(
        capfd, "score", "--lang", "ja", "--ref", write(tmp_path / "empty", [""]), short
    )
    assert "language en" in refusal(capfd, "score", "--lang", "en", "--ref", reference, reference)
    assert "absent" in refusal(
        capfd, "score", "--lang", "ja", "--ref", reference, tmp_path / "absent"
    )


def test_a_blank_reference_of_a_translation_is_refused(tmp_path, capfd):
    first, second = REFERENCES["en"]
    reference = write(tmp_path / "ref", [first, "", second])
    assert dstrain.score(reference, ref=reference, lang="en")[0]["ribes"] == 1
    output = write(tmp_path / "hyp", [first, second, second])
    message = refusal(capfd, "score", "--lang", "en", "--ref", reference, output)
    assert "line 2: the reference is empty" in message


@pytest.mark.parametrize(
    ("output", "reference", "expected"),
    [
        ("a b c d", "a b c d", 1),
        ("d c b a", "a b c d", 0),
        # Of six pairs, only (c, b) descends.
        ("a c b d", "a b c d", 5 / 6),
        ("a b x y", "a b c d", 0.5**0.25),
        ("a b", "a b c d", math.exp(-1) ** 0.1),
        # Each "the" is placed by the word after it: 3 4 2 0 1 has two ascending pairs.
        ("the dog saw the cat", "the cat saw the dog", 2 / 10),
        # The second "a" has a place by its left neighbour; the first has none.
        ("a x b a", "b a a", (2 / 4) ** 0.25),
        ("a a a", "a a a", (2 / 3) ** 0.25),
        ("a x", "a b", 0),
        ("a x", "a", 0.5**0.25),
        ("", "a", 0),
        ("A b", "a b", 0),
    ],
)
def test_ribes_by_its_definition(output, reference, expected):
    assert sentence_ribes(output.split(), reference.split()) == pytest.approx(expected)


WORDS = st.lists(st.sampled_from("abc"), max_size=12).map("".join)


@given(output=WORDS, reference=WORDS)
def test_ribes_aligns_as_a_search_of_every_context_does(output, reference):
    def starts(text, ngram):
        return [at for at in range(len(text)) if text.startswith(ngram, at)]

    def place(word):
        for size in range(len(output)):
            for start in (word - size, word):
                ngram = output[start : start + size + 1] if start >= 0 else ""
                found = starts(reference, ngram)
                if len(ngram) > size and len(starts(output, ngram)) == len(found) == 1:
                    return [found[0] + word - start]
        return []

    assert align(output, reference) == [at for word in range(len(output)) for at in place(word)]


@given(pairs=st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5), wat=st.booleans())
def test_resampling_starts_from_sacrebleus_score(pairs, wat):
    outputs, references = ([" ".join(side) for side in each] for each in zip(*pairs, strict=True))
    (result,), tables = Scorer("en", wat=wat).score([outputs], references)
    expected = sacrebleu.corpus_bleu(outputs, [references], "none" if wat else "exp").score
    assert [result["bleu"], resampled_bleu([tables], not wat)[0, 0]] == pytest.approx(
        [expected] * 2
    )


def test_intervals_agree_with_sacrebleu_and_chance_is_seldom_significant(text):
    references = (text / "train.en").read_text("utf-8").splitlines()[:300]
    rng = random.Random(0)
    systems = [
        [" ".join(word for word in line.split() if rng.random() > 0.2) for line in references]
        for _ in range(21)
    ]
    results, _ = Scorer("en").score(systems, references)
    theirs = sacrebleu.BLEU().corpus_score(systems[0], [references], n_bootstrap=1000)
    low, high = results[0]["bleu_low"], results[0]["bleu_high"]
    assert low < theirs.score < high and (high - low) / 2 == pytest.approx(theirs._ci, rel=0.15)
    assert sum(result["p_value"] < 0.05 for result in results[1:]) <= 4


def test_wat_normalisation():
    assert before_segmenting("A1 ｶﾞｽ, 1　 x ［１．２］", "ja") == "Ａ１ｶﾞｽ，１ ｘ "
    assert before_segmenting("-~\"'", "ja") == "\u2212\u301c\u201d\u2019"
    assert before_segmenting("第 1 章 in vivo［１］", "zh") == "第１章 ｉｎ ｖｉｖｏ［１］"
    assert before_segmenting("Ａ１\u3000（b）“it’s”\u2212〜～", "en") == 'A1 (b)"it\'s"-~～'
    cut = "１ ２ ． ５ の Ｄ Ｎ Ａ と ｉ ｎ Ｖ ｉ ｖ ｏ ． ３ 個"
    assert after_segmenting(cut, "ja") == "１２．５ の ＤＮＡ と ｉｎ Ｖｉｖｏ ． ３ 個"


def test_a_segmenter_cuts_the_words_and_is_named(tmp_path, capfd):
    references = REFERENCES["ja"]
    reference = write(tmp_path / "ref", [*references, "$(touch x)"])
    output = write(tmp_path / "hyp", [references[0].replace("２", "2"), "", "$(touch x)"])
    command = "LC_ALL=C.UTF-8 sed 's/./& /g' | cat"
    (ours,) = dstrain.score(output, ref=reference, lang="ja", segmenter=command)
    (by_character,) = dstrain.score(output, ref=reference, lang="ja", tokenizer="char")
    assert (ours["bleu"], ours["ribes"]) == (by_character["bleu"], by_character["ribes"])
    assert ours["segmenter"] == command and f"tok:{command}" in ours["signature"]
    (normalised,) = dstrain.score(output, ref=reference, lang="ja", segmenter=command, wat=True)
    assert normalised["chrf"] > ours["chrf"] and "norm:wat" in normalised["signature"]
    words = ["score", "--lang", "ja", "--ref", reference, output, "--segmenter"]
    assert "not found" in refusal(capfd, *words, "no-such-segmenter")
    assert "printed 1 lines for 3" in refusal(capfd, *words, "sed -n 1p")
    assert "more than the words" in refusal(capfd, *words, "sed 's|$|/noun/a-long-reading/x|'")
