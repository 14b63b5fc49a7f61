"""Exported models, run by the real CTranslate2."""

import ctranslate2
import pytest
import sentencepiece
import torch
from public_models import store_random_model
from support import MASK, PAD, UNKNOWN, read_pairs, refusal, run_cli

import dstrain
from dstrain.base.languages import Direction
from dstrain.decoding.beam import beam_search
from dstrain.evaluation.scores import corpus_bleu
from dstrain.model.stored import StoredModel

VARIANTS = [
    ("translate-tiny", {}),
    ("translate-base", {"model.activation": "swiglu", "model.language_embeddings": True}),
    ("translate-tiny", {"model.share_embeddings": False, "model.bias": True}),
    ("nakazawa-baseline", {}),
    ("nakazawa-xmlm-transfer", {}),
    ("imamura-transformer", {}),
]


def load(folder):
    source, target = (
        sentencepiece.SentencePieceProcessor(str(folder / f"{side}.spm"))
        for side in ("source", "target")
    )
    return ctranslate2.Translator(str(folder), intra_threads=1), source, target


def translate(folder, sentences):
    translator, source, target = load(folder)
    results = translator.translate_batch(source.encode(sentences, out_type=str), beam_size=1)
    return [target.decode(result.hypotheses[0]) for result in results]


@pytest.mark.parametrize(("recipe", "overrides"), VARIANTS)
def test_every_architecture_gives_our_probabilities(data, text, tmp_path, recipe, overrides):
    shape = {"model.encoder_layers": 2, "model.decoder_layers": 2}
    model = store_random_model(data, tmp_path / "model", recipe, shape | overrides)
    translator, source, target = load(dstrain.export(model, out=tmp_path / "exported"))
    sources, targets = map(list, zip(*read_pairs(text / "test"), strict=True))
    theirs = translator.score_batch(
        source.encode(sources, out_type=str), target.encode(targets, out_type=str)
    )
    ours = dstrain.Translator.load(model, "cpu")
    # The export can never choose these three pieces, so they take none of its probability.
    transformer = ours._models[0]
    logits, never = transformer.logits, torch.tensor([PAD, UNKNOWN, MASK])
    transformer.logits = lambda hidden: logits(hidden).index_fill(-1, never, -1e4)
    assert [sum(each.log_probs) for each in theirs] == pytest.approx(
        ours.score(sources, targets, length_penalty=0), rel=1e-5
    )


def test_each_direction_of_a_multilingual_model_exports(data, text, tmp_path):
    both = {"model.language_embeddings": True, "data.both_directions": True}
    model = store_random_model(data, tmp_path / "model", "translate-tiny", both)
    pairs = read_pairs(text / "test")[:3]
    for src, lines in zip(("zh", "ja"), zip(*pairs, strict=True), strict=True):
        translator, source, target = load(dstrain.export(model, out=tmp_path / src, src=src))
        pieces = source.encode(list(lines), out_type=str)
        results = translator.translate_batch(pieces, beam_size=1, max_decoding_length=8)
        stored = StoredModel.load(model)
        direction = Direction(src, "ja" if src == "zh" else "zh")
        sources = stored.vocabularies[src].encode(lines)
        ours = beam_search([stored.transformer], sources, [8] * 3, 1, direction=direction)
        assert [target.piece_to_id(each.hypotheses[0]) for each in results] == [
            best.tokens for best, *_ in ours
        ]


def test_greedy_output_equals_ours_and_int8_stays_close(trained, text, tmp_path):
    sources, references = map(list, zip(*read_pairs(text / "test"), strict=True))
    ours = dstrain.Translator.load(trained, "cpu").translate(sources, beam=1)
    exact, small = tmp_path / "a b" / "fp32 {1}", tmp_path / "int8"
    assert run_cli("export", trained, "--to", "ctranslate2", "--out", exact).returncode == 0
    assert translate(exact, sources) == ours
    small.mkdir()
    dstrain.export(trained, out=small, precision="int8")
    assert (small / "model.bin").stat().st_size < 0.4 * (exact / "model.bin").stat().st_size
    scores = [corpus_bleu(each, references, "ja") for each in (translate(small, sources), ours)]
    assert scores[0] == pytest.approx(scores[1], abs=2)


@pytest.mark.parametrize(
    ("recipe", "kind"), [("mask-predict-tiny", "Mask-Predict"), ("mlm-tiny", "language")]
)
def test_other_kinds_of_model_are_refused(data, tmp_path, capfd, recipe, kind):
    model, out = store_random_model(data, tmp_path / "model", recipe), tmp_path / "out"
    assert f"a {kind} model" in refusal(capfd, "export", model, "--to=ctranslate2", "--out", out)
    assert not out.exists()


def test_a_folder_in_use_is_left_alone(trained, capfd):
    before = sorted(trained.iterdir())
    assert "not empty" in refusal(capfd, "export", trained, "--to=ctranslate2", "--out", trained)
    assert sorted(trained.iterdir()) == before
