"""What `dstrain score` reads: every reference, and nothing that is not plain sentences."""

import json
import unicodedata

import pytest
import sacrebleu
from support import refusal

import dstrain
from dstrain.cli.main import main
from dstrain.evaluation.scores import corpus_bleu

FIRST = ["The bakery opens at seven on weekdays.", "He left his umbrella on the bus."]
SECOND = ["On workdays you can buy bread from seven.", "His umbrella stayed behind in the coach."]
OUTPUT = [FIRST[0], SECOND[1]]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    both = map("\t".join, zip(FIRST, SECOND, strict=True))
    for name, lines in {"a": FIRST, "b": SECOND, "hyp": OUTPUT, "both": both}.items():
        write(name, lines)


def write(name, lines):
    with open(name, "w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
    return name


@pytest.mark.parametrize(
    "words",
    [
        "--ref a --ref b hyp",
        "hyp --ref a b",
        "--ref a b --json hyp",
        "--ref a hyp --ref b",
        "--ref both hyp",
    ],
)
def test_every_reference_is_used(words, capfd):
    assert main(["score", "--json", "--lang=en", *words.split()]) == 0
    (result,) = json.loads(capfd.readouterr().out)
    assert [result["bleu"], result["chrf"], result["ribes"]] == pytest.approx([100, 100, 1])
    assert result["signature"].startswith("nrefs:2|") and "nrefs:2|" in result["chrf_signature"]


def test_translations_may_follow_the_one_reference(capfd):
    assert main(["score", "--json", "--lang=en", "--ref", "a", "hyp", "b"]) == 0
    assert [result["file"] for result in json.loads(capfd.readouterr().out)] == ["hyp", "b"]


def test_a_blank_is_a_missing_reference_and_not_a_short_one():
    output = ["The bakery opens at seven", "He left"]
    (result,) = dstrain.score(
        write("hyp", output), ref=["a", write("b", [SECOND[0], ""])], lang="en"
    )
    references = [FIRST, [SECOND[0], None]]
    assert result["bleu"] == sacrebleu.corpus_bleu(output, references).score
    assert result["chrf"] == sacrebleu.corpus_chrf(output, references).score
    assert "nrefs:var" in result["signature"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['<refset setid="x">', f'<seg id="1">{FIRST[0]}</seg>'], "SGML or XML"),
        ([f'<seg id="1">{line}</seg>' for line in FIRST], "SGML or XML"),
        (['<?xml version="1.0"?>', "<dataset/>"], "SGML or XML"),
        ([json.dumps({"target": line}) for line in FIRST], "JSON"),
        ([f"T-1 ||| {line}" for line in FIRST], "|||"),
        ([f"doc1\t{line}" for line in FIRST], "column"),
        ([f"これは日本語の文です。\t{line}" for line in FIRST], "column"),
        ([f"{FIRST[0]}\tOne.\tTwo.", f"{FIRST[1]}\tOne."], "tab-separated"),
        ([line.replace("e", "e@@ ") for line in FIRST], "@@"),
        ([line.replace(" ", " ▁") for line in FIRST], "▁"),
        ([f"It&apos;s {line}" for line in FIRST], "entities"),
        ([f"1\t-0.500000\t{line}" for line in FIRST], "n-best"),
    ],
)
def test_what_is_not_plain_sentences_is_refused_by_name(lines, message, capfd):
    write("odd", lines)
    for words in (["--ref=odd", "hyp"], ["--ref=a", "odd"]):
        found = refusal(capfd, "score", "--lang=en", *words)
        assert "odd" in found and message in found


def test_a_spreadsheets_quotation_marks_are_not_scored(capfd):
    write("hyp", ['She said "not yet", and left.', FIRST[1]])
    rows = ['"She said ""not yet"", and left."\tNo.', f"{FIRST[1]}\t"]
    assert dstrain.score("hyp", ref=write("ref.tsv", rows), lang="en")[0]["chrf"] == 100
    write("ref.tsv", [row.replace("\t", ";") for row in rows])
    assert "no tabs" in refusal(capfd, "score", "--lang=en", "--ref=ref.tsv", "hyp")


def test_a_stray_tab_and_inline_markup_are_text():
    lines = ["<b>Press</b> the\tred button.", '<ph id="1">Then</ph> wait a while.', "[1]"]
    (result,) = dstrain.score(write("text", lines), ref="text", lang="en")
    assert result["bleu"] == pytest.approx(100) and "nrefs:1" in result["signature"]


def test_references_of_unequal_length_and_another_language_are_refused(capfd):
    write("short", FIRST[:1])
    assert "short has 1" in refusal(capfd, "score", "--lang=en", "hyp", "--ref", "short", "a")
    assert "contradicts" in refusal(capfd, "score", "--lang=ja", "--ref=a", "hyp")


def test_decomposed_text_scores_like_composed():
    lines = ["ガスのパイプがごみで詰まっていました。"]
    decomposed = [unicodedata.normalize("NFD", lines[0])]
    (result,) = dstrain.score(write("hyp", lines), ref=write("ref", decomposed), lang="ja")
    scores = [result["bleu"], result["chrf"], corpus_bleu(decomposed, lines, "ja")]
    assert scores == pytest.approx([100] * 3)


@pytest.mark.parametrize("code", ["th", "tha", "tha_Thai", "th-TH"])
def test_any_code_gives_its_languages_tokeniser(code):
    (result,) = dstrain.score(write("th", ["แมวนอนอยู่บนโต๊ะ"]), ref="th", lang=code)
    assert "tok:char" in result["signature"]
