"""`dstrain score`."""

import json

import pytest
import sacrebleu
from support import refusal

import dstrain
from dstrain.cli.main import main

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
    assert (
        main(
            [
                "score",
                "--lang",
                "ja",
                str(first),
                str(messy),
                "--ref",
                str(text / "test.ja"),
                str(text / "test.ja"),
                "--json",
            ]
        )
        == 0
    )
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
    assert "--lang is en" in refusal(capfd, "score", "--lang", "en", "--ref", reference, reference)
    assert "absent" in refusal(
        capfd, "score", "--lang", "ja", "--ref", reference, tmp_path / "absent"
    )
