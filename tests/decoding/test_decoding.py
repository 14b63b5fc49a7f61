"""Beam search, the `Translator` and `dstrain translate`."""

import io
import itertools
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DSTRAIN,
    EOS,
    MASK,
    PAD,
    SPECIAL,
    UNKNOWN,
    ZH_JA,
    randomised,
    read_pairs,
    refusal,
    run_cli,
    summary,
    tiny_task,
)

import dstrain
from dstrain.config.model import ModelSettings
from dstrain.corpus.lines import decode_lines
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Sentences, slice_block
from dstrain.decoding.beam import beam_search, top
from dstrain.decoding.search import Hypothesis
from dstrain.decoding.splitting import halved, split_line
from dstrain.evaluation.scores import corpus_bleu
from dstrain.model.inputs import as_packed, paired
from dstrain.model.transformer import Transformer


@torch.no_grad()
def uncached_log_probabilities(model, source, prefix):
    packed = as_packed(
        SPECIAL.framed(Sentences.from_lists([source]), model.settings.source_start_token, True), 0
    )
    packed, target = paired(packed, as_packed(Sentences.from_lists([[EOS, *prefix]]), 1))
    hidden = model.decode(target, model.encode(packed), packed)
    return model.logits(hidden[: len(prefix) + 1]).log_softmax(-1)


def uncached_score(model, source, tokens):
    table = uncached_log_probabilities(model, source, tokens)
    return table[range(len(table)), [*tokens, EOS]].mean().item()


@pytest.fixture(scope="module")
def translator(trained):
    return dstrain.Translator.load(trained)


@pytest.mark.parametrize(
    "recipe", ["translate-tiny", "translate-base", "nakazawa-xmlm-transfer", "imamura-transformer"]
)
def test_cached_decoding_equals_uncached(data, recipe):
    task = tiny_task(data, {"model.decoder_layers": 2}, recipe)
    model = randomised(task.new_objective()).model.eval()
    sources = slice_block(task.corpus.read_block("train", 0), 0, 4)[0]
    limits = [3, 20, 9, 35]
    greedy, beams = (beam_search([model], sources, limits, beam) for beam in (1, 4))
    for source, limit, (best,), hypotheses in zip(
        sources.to_lists(), limits, greedy, beams, strict=True
    ):
        table = uncached_log_probabilities(model, source, best.tokens)
        table[:, [PAD, UNKNOWN, MASK]] = table[0, EOS] = -torch.inf
        assert table.argmax(-1).tolist()[:limit] == [*best.tokens, EOS][:limit]
        assert len(hypotheses) == 4
        for score, tokens, _ in hypotheses:
            assert score == pytest.approx(uncached_score(model, source, tokens), abs=1e-4)


def test_a_wide_beam_finds_the_best_of_all_sentences():
    settings = ModelSettings(width=16, heads=2, encoder_layers=1, decoder_layers=1)
    model = randomised(Transformer(settings, [7], ZH_JA, SPECIAL)).eval()
    everything = [
        list(tokens)
        for length in (1, 2, 3)
        for tokens in itertools.product([4, 5, 6], repeat=length)
    ]
    (found,) = beam_search([model], Sentences.from_lists([[4, 6]]), [3], beam=40)
    assert [tokens for _, tokens, _ in found] == sorted(
        everything, key=lambda tokens: -uncached_score(model, [4, 6], tokens)
    )


def test_the_model_has_learnt_to_translate(translator, text, trained):
    sources, references = zip(*read_pairs(text / "test"), strict=True)
    assert corpus_bleu(translator.translate(sources), references, "ja") > 80
    sources, references = zip(*read_pairs(text / "dev"), strict=True)
    assert (
        corpus_bleu(translator.translate(sources, beam=1), references, "ja")
        == summary(trained)["dev_bleu"]
    )


@pytest.mark.parametrize("beam", [1, 5])
def test_batch_size_and_blank_lines_change_nothing(translator, text, beam):
    sources = [source for source, _ in read_pairs(text / "test")]
    expected = translator.translate(sources, beam)
    spaced = [line for source in sources for line in ("", source, " \u3000")]
    for batch_size in (1, 7):
        outputs = translator.translate(spaced, beam, batch_size)
        assert outputs == [line for output in expected for line in ("", output, "")]


@given(line=st.text("老师买了书。，！.? ab１．▁😀", max_size=300), limit=st.integers(4, 40))
def test_splitting_loses_no_text(data, line, limit):
    vocabulary = PreparedCorpus(data).vocabulary("zh")
    for whole_lines in (False, True):
        sentences = split_line(line, "zh", vocabulary, limit, whole_lines)
        parts = [part for each in sentences for part in halved(each, vocabulary, limit)]
        assert "".join(parts).replace(" ", "") == line.replace(" ", "")
        assert vocabulary.encode(parts).lengths.max(initial=0) <= limit


def test_a_100000_character_line_gives_one_whole_line(translator, text):
    sources = [source for source, _ in read_pairs(text / "test")]
    repeats = 100_000 // len("".join(sources)) + 1
    assert translator.translate(["".join(sources) * repeats], beam=1) == [
        "".join(translator.translate(sources, beam=1)) * repeats
    ]


@pytest.mark.slow
def test_a_copied_model_translates_messy_input_without_deepspeed_or_mlflow(
    trained, translator, tmp_path
):
    model = shutil.copytree(trained / "model", tmp_path / "a copy #1 {模型}")
    lines = ["老师买了这本书。", "", "学生 会看这张地图吗？"]
    messy = "\ufeff老师买了这本书。\r\n\r\n学生\u2028会看这张地图吗？"
    program = (
        "import sys; from dstrain.cli.main import main; status = main(sys.argv[1:]);"
        "assert not {'deepspeed', 'mlflow', 'webdataset'} & set(sys.modules); sys.exit(status)"
    )
    command = [sys.executable, "-c", program, "translate", model]
    output = subprocess.run(
        command, input=messy.encode(), stdout=subprocess.PIPE, check=True
    ).stdout
    assert output.decode() == "".join(f"{line}\n" for line in translator.translate(lines))


def test_any_bytes_that_a_model_emits_make_one_readable_line(translator, monkeypatch):
    every_byte = Hypothesis(0.0, list(range(4, 260)))
    monkeypatch.setattr("dstrain.decoding.beam.beam_search", lambda *_: [[every_byte]])
    (line,) = translator.translate(["书"])
    assert list(decode_lines(io.BytesIO(line.encode()), "output")) == line.splitlines() == [line]


def test_a_line_is_answered_before_the_input_ends(trained, translator):
    with subprocess.Popen(
        [*DSTRAIN, "translate", trained],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        for line in ("老师买了这本书。", "学生会看这张地图吗？"):
            print(line, file=process.stdin, flush=True)
            assert [process.stdout.readline().rstrip("\n")] == translator.translate([line])
    assert process.returncode == 0


def test_bad_input_leaves_an_earlier_output_whole(trained, tmp_path, capfd):
    source, output = tmp_path / "in.zh", tmp_path / "out.ja"
    source.write_bytes("老师买了这本书。\n".encode() + "老师\n".encode("gbk"))
    output.write_text("earlier\n")
    assert "in.zh, line 2: not UTF-8" in refusal(
        capfd, "translate", trained, "--input", source, "--output", output
    )
    assert "would replace the input" in refusal(
        capfd, "translate", trained, "--input", output, "--output", output
    )
    assert output.read_text() == "earlier\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.zh", "out.ja"]


@pytest.mark.parametrize("name", ["model.safetensors", "vocab.model", "config.json"])
def test_a_damaged_model_is_refused(trained, tmp_path, name):
    model = shutil.copytree(trained / "model", tmp_path / "copy")
    (model / name).write_bytes((model / name).read_bytes()[:-20])
    with pytest.raises(dstrain.UserError, match=r"copy.*(damaged|altered)"):
        dstrain.Translator.load(model)


def test_mistakes_in_options_are_refused(trained, text, tmp_path, capfd):
    source = ["--input", text / "test.zh"]
    assert "holds no model" in refusal(capfd, "translate", tmp_path, *source)
    assert "--beam" in refusal(capfd, "translate", trained, *source, "--beam", 0)
    assert "no device" in refusal(capfd, "translate", trained, *source, "--device", "cuda:99")
    assert "absent.zh" in refusal(capfd, "translate", trained, "--input", tmp_path / "absent.zh")
    assert run_cli("translate", trained, input="").stdout == ""


@pytest.mark.parametrize("size", [5, 640, 1000, 4097])
def test_the_search_by_blocks_finds_the_best_tokens(size):
    table = torch.randn(7, 3, size, generator=torch.Generator().manual_seed(size))
    table[0, :, -1], table[1, :, 70:74] = 9, torch.arange(5.0, 9)[: max(0, size - 70)]
    torch.testing.assert_close(top(table, 4), tuple(table.topk(4)))
