"""Our own models, loaded by the real transformers."""

import pytest
import torch
import transformers
from public_models import (
    assert_near,
    decoder_ids,
    load,
    our_logits,
    source_ids,
    store_random_model,
    their_logits,
)
from support import read_pairs, refusal

import dstrain
from dstrain.decoding.beam import beam_search
from dstrain.model.stored import StoredModel

PLAIN = {"model.qk_norm": False, "model.positions": "learned"}
LANGUAGES = {"model.language_embeddings": True}
WIDE = {"model.feed_forward_width": 128}
SHAPES = [
    ("Marian", "imamura-transformer", {}),
    ("Marian", "imamura-transformer", {"model.share_embeddings": False, "model.bias": False}),
    ("Marian", "imamura-transformer", LANGUAGES | {"model.source_start_token": True}),
    ("M2M100", "translate-tiny", PLAIN | LANGUAGES | {"model.positions": "fairseq"}),
    ("Pegasus", "translate-tiny", PLAIN | {"model.positions": "sinusoidal"}),
    ("Blenderbot", "translate-tiny", PLAIN | {"model.share_embeddings": False}),
    ("MBart", "translate-tiny", PLAIN | {"model.embedding_norm": True}),
    ("EncoderDecoder", "nakazawa-baseline", {}),
    ("EncoderDecoder", "nakazawa-xmlm-transfer", {"model.scale_embeddings": True}),
    ("XLMWithLMHead", "nakazawa-mlm", WIDE),
    ("XLMWithLMHead", "nakazawa-xmlm", WIDE),
    ("XLMRoberta", "nakazawa-xmlm", {"model.lm_head": True, "model.positions": "sinusoidal"}),
]
ODD_LINES = ["", "ａ１ é\t🙂", "two  spaces "]


def assert_same(run, exported, pair, direction=("zh", "ja")):
    stored, (model, tokenizer) = StoredModel.load(run), load(exported)
    for line in (*pair, *ODD_LINES):
        ids = tokenizer(line).input_ids
        assert ids == source_ids(stored, line, direction[0])
    source = source_ids(stored, pair[0], direction[0])
    target = decoder_ids(stored, pair[1], direction[1]) if stored.config.search else None
    assert_near(our_logits(stored, source, target, direction), their_logits(model, source, target))
    return model, tokenizer


@pytest.mark.parametrize(("name", "recipe", "overrides"), SHAPES)
def test_every_shape_gives_our_ids_and_logits(data, text, tmp_path, name, recipe, overrides):
    run = store_random_model(data, tmp_path / "model", recipe, overrides)
    exported = dstrain.export(run, to="transformers", out=tmp_path / "out", src="zh")
    model, tokenizer = assert_same(run, exported, read_pairs(text / "test")[0])
    assert type(model).__name__.startswith(name)
    if not isinstance(tokenizer, transformers.MarianTokenizer):
        ids = tokenizer(ODD_LINES).input_ids
        assert tokenizer.batch_decode(ids, skip_special_tokens=True) == ODD_LINES


def test_a_second_vocabulary_and_reserved_symbols_come_along(text, tmp_path):
    splits = {"train": text / "train", "dev": text / "dev", "src": "en", "tgt": "ja"}
    options = {"vocab_size": 500, "separate_vocab": True, "reserve": ["<a+b>"]}
    dstrain.prepare(out=tmp_path / "data", **splits, **options)
    run = store_random_model(tmp_path / "data", tmp_path / "model", "nakazawa-baseline")
    out = dstrain.export(run, to="transformers", out=tmp_path / "out")
    assert_same(run, out, ("<a+b> The teacher<a+b>read", "先生は"), ("en", "ja"))
    labels = transformers.AutoTokenizer.from_pretrained(out, subfolder="target")("先生は").input_ids
    assert labels[:-1] == decoder_ids(StoredModel.load(run), "先生は")[1:]


def test_generate_gives_our_greedy_output_and_bf16_halves_the_file(data, text, tmp_path):
    run = store_random_model(data, tmp_path / "model", "nakazawa-baseline")
    model, tokenizer = load(dstrain.export(run, to="transformers", out=tmp_path / "fp32"))
    lines = [source for source, _ in read_pairs(text / "test")[:3]]
    with torch.no_grad():
        found = model.generate(**tokenizer(lines, padding=True, return_tensors="pt"), max_length=9)
    stored = StoredModel.load(run)
    vocabulary = stored.vocabularies["zh"]
    ours = beam_search([stored.transformer], vocabulary.encode(lines), [8] * 3, beam=1)
    assert found[:, 1:].tolist() == [best.tokens for best, *_ in ours]
    dstrain.export(run, to="transformers", out=tmp_path / "bf16", precision="bf16")
    assert load(tmp_path / "bf16")[0].dtype == torch.bfloat16
    sizes = [(tmp_path / name / "model.safetensors").stat().st_size for name in ("bf16", "fp32")]
    assert sizes[0] < 0.55 * sizes[1]


def test_each_direction_of_a_multilingual_model_exports(data, text, tmp_path, capfd):
    both = LANGUAGES | {"data.both_directions": True}
    run = store_random_model(data, tmp_path / "model", "imamura-transformer", both)
    flags = "export", run, "--to=transformers", "--out", tmp_path / "out"
    assert "give --src and --tgt" in refusal(capfd, *flags)
    assert "does not know the language 'fr'" in refusal(capfd, *flags, "--tgt=fr")
    out = dstrain.export(run, to="transformers", out=tmp_path / "out", tgt="zh")
    assert_same(run, out, read_pairs(text / "test")[0][::-1], ("ja", "zh"))


@pytest.mark.parametrize(
    ("recipe", "overrides", "flags", "message"),
    [
        ("translate-tiny", {}, [], "model.qk_norm=true or model.positions=rotary. Use --to ctr"),
        ("nakazawa-mlm", {}, [], "does not allow model."),
        ("nakazawa-xmlm", WIDE, [], "Give --src one of this model's languages: zh, ja"),
        ("nakazawa-mlm", WIDE, ["--tgt=ja"], "Remove --tgt"),
        ("mask-predict-tiny", {}, [], "a Mask-Predict model"),
        ("mlm-tiny", {"objective.name": "clm"}, [], "a language model (clm)"),
        ("nakazawa-baseline", {}, ["--precision=int8"], "Only CTranslate2 takes int8"),
        ("nakazawa-baseline", {}, ["--src=ja"], "never learnt to translate"),
    ],
)
def test_what_transformers_lacks_is_refused(
    data, tmp_path, capfd, recipe, overrides, flags, message
):
    run = store_random_model(data, tmp_path / "model", recipe, overrides)
    out = tmp_path / "new" / "out"
    assert message in refusal(capfd, "export", run, "--to=transformers", "--out", out, *flags)
    assert list(tmp_path.iterdir()) == [run]
