"""Marian, M2M-100 and NLLB: imported, and exported again, they do as the originals do."""

import ctranslate2
import pytest
import sentencepiece
import torch
from public_models import assert_near, decoder_ids, load, our_logits, source_ids, their_logits
from support import read_pairs, refusal

import dstrain
from dstrain.model.stored import StoredModel

# What each family's tokeniser is told, and what precedes a source's text.
FAMILIES = {
    "marian": ({}, ""),
    "tagged_marian": ({}, ">>jpn<< "),
    "m2m": ({"src_lang": "zh", "tgt_lang": "ja"}, ""),
    "nllb": ({"src_lang": "zho_Hans", "tgt_lang": "jpn_Jpan"}, ""),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def pairs(text):
    """Some have a full-width question mark, which the models know only in its normalised form."""
    found = read_pairs(text / "test")
    return [pair for pair in found if "？" in pair[0]][:2] + found[:2]


def greedy(folder, family, stored, lines):
    """transformers' output, within our limit on length and without pieces that are not text."""
    options, prefix = FAMILIES[family]
    model, tokenizer = load(folder, **options)
    forced = tokenizer.convert_tokens_to_ids({"m2m": "__ja__", "nllb": "jpn_Jpan"}.get(family, ""))
    special = {*tokenizer.all_special_ids, *range(len(tokenizer), model.config.vocab_size)}
    banned = [[each] for each in special - {tokenizer.eos_token_id}]
    outputs = []
    for line in lines:
        limit = 3 * len(stored.reader("zh").encode([line]).tokens) + 10
        start = [model.config.decoder_start_token_id] + [forced] * bool(options)
        ids = model.generate(
            **tokenizer(prefix + line, return_tensors="pt"),
            decoder_input_ids=torch.tensor([start]),
            max_new_tokens=limit,
            max_length=None,
            min_new_tokens=1,
            bad_words_ids=banned,
            forced_eos_token_id=None,
        )
        outputs.append(tokenizer.decode(ids[0], skip_special_tokens=True).strip())
    return outputs


def translations(folder, lines):
    translator = dstrain.Translator.load(folder, "cpu", src="zh", tgt="ja")
    return [line.strip() for line in translator.translate(lines, beam=1)]


@each_family
def test_logits_equal_the_originals(public, imported, pairs, family):
    options, prefix = FAMILIES[family]
    model, tokenizer = load(public(family), **options)
    stored = StoredModel.load(imported(family))
    vocabulary = stored.vocabularies["ja"]
    rows = torch.tensor(tokenizer.convert_tokens_to_ids(vocabulary.pieces(range(len(vocabulary)))))
    is_old = rows != tokenizer.unk_token_id
    assert is_old.sum() >= tokenizer.vocab_size - 1
    for source, target in pairs:
        ids = tokenizer(prefix + source, text_target=target)
        shifted = [model.config.decoder_start_token_id, *ids["labels"][:-1]]
        ours = our_logits(stored, source_ids(stored, source), decoder_ids(stored, target))
        assert_near(
            ours[:, is_old], their_logits(model, ids["input_ids"], shifted)[:, rows[is_old]]
        )


@each_family
def test_greedy_output_is_the_originals_also_after_export(
    public, imported, pairs, tmp_path, family
):
    lines, stored = [source for source, _ in pairs], StoredModel.load(imported(family))
    expected = greedy(public(family), family, stored, lines)
    assert len(set(expected)) == len(set(lines))
    assert translations(imported(family), lines) == expected
    exported = dstrain.export(imported(family), to="transformers", out=tmp_path / "exported")
    assert greedy(exported, family, stored, lines) == expected
    again = dstrain.import_model(exported, out=tmp_path / "again")
    assert translations(again, lines) == expected


@each_family
def test_an_export_has_our_ids_and_logits(imported, pairs, tmp_path, family):
    stored = StoredModel.load(imported(family))
    out = dstrain.export(imported(family), to="transformers", out=tmp_path, src="zh", tgt="ja")
    model, tokenizer = load(out)
    # transformers' NLLB class has no byte fallback.
    for source, target in pairs + [("鬱 ２", "🙂")] * (family != "nllb"):
        ids = tokenizer(FAMILIES[family][1] + source, text_target=target)
        left, right = source_ids(stored, source), decoder_ids(stored, target)
        skipped = int(family == "tagged_marian")
        assert (ids["input_ids"][skipped:], ids["labels"][:-1]) == (left[skipped:], right[1:])
        assert_near(our_logits(stored, left, right), their_logits(model, ids["input_ids"], right))
    assert model.generation_config.forced_bos_token_id == stored.config.language_tokens.get("ja")


@each_family
def test_ctranslate2_gives_our_greedy_output(imported, pairs, tmp_path, family):
    out = dstrain.export(imported(family), out=tmp_path)
    source, target = (
        sentencepiece.SentencePieceProcessor(str(out / f"{side}.spm"))
        for side in ("source", "target")
    )
    tags = {"m2m": ["__zh__", "__ja__"], "nllb": ["zho_Hans", "jpn_Jpan"]}.get(family, [])
    stored, line = StoredModel.load(imported(family)), pairs[0][0]
    banned = stored.vocabularies["ja"].pieces(list(stored.config.language_tokens.values()))
    pieces = source.encode(line, out_type=str)
    (result,) = ctranslate2.Translator(str(out), intra_threads=1).translate_batch(
        [tags[:1] + pieces],
        target_prefix=[tags[1:]],
        beam_size=1,
        max_decoding_length=3 * len(pieces) + 10 + len(tags[1:]),
        suppress_sequences=[[tag] for tag in banned if tag not in tags[1:]],
    )
    assert [target.decode(result.hypotheses[0]).strip()] == translations(imported(family), [line])


@pytest.mark.parametrize("family", ["marian", "m2m"])
def test_trimming_keeps_the_pieces_and_logits_of_its_text(
    public, imported, pairs, tmp_path, family
):
    (tmp_path / "text").write_text("\n".join(pairs[0]))
    out = dstrain.import_model(
        public(family), out=tmp_path / "out", keep_pieces_of=tmp_path / "text"
    )
    results = []
    for stored in (StoredModel.load(out), StoredModel.load(imported(family))):
        target = decoder_ids(stored, pairs[0][1])
        logits = our_logits(stored, source_ids(stored, pairs[0][0]), target)
        results.append((len(stored.vocabularies["ja"]), logits[:, target]))
    assert results[0][0] < results[1][0]
    assert_near(results[0][1], results[1][1])


@pytest.mark.parametrize("family", ["marian", "m2m", "xlm_roberta"])
def test_a_fine_tuned_model_learns_text_as_it_is_and_exports(imported, text, tmp_path, family):
    parent, splits = imported(family), {"train": text / "test", "dev": text / "dev"}
    dstrain.prepare(out=tmp_path / "data", src="zh", tgt="ja", vocab=parent, **splits)
    settings = {"train.max_steps": 2, "tracking.mlflow": False, "valid.metric": "loss"}
    options = {"data": tmp_path / "data", "init": parent, "ds_config": "zero0_fp32"}
    dstrain.train("finetune", out=tmp_path / "run", overrides=settings, **options)
    stored = StoredModel.load(tmp_path / "run")
    model, tokenizer = load(
        dstrain.export(tmp_path / "run", to="transformers", out=tmp_path / "hf")
    )
    left, right = source_ids(stored, "吗？"), decoder_ids(stored, "か")
    assert tokenizer("吗？").input_ids == left
    assert "？" in stored.vocabularies["zh"].pieces(left)
    assert_near(our_logits(stored, left, right), their_logits(model, left, right))
    assert stored.config.origins[0].name in (tmp_path / "hf" / "README.md").read_text()


def test_languages_are_in_our_codes(imported):
    def config(family):
        return StoredModel.load(imported(family)).config

    assert config("marian").directions == [("zh", "ja")]
    assert (len(config("m2m").language_tokens), config("m2m").directions) == (100, None)
    assert len(config("nllb").languages) == 202
    assert {"zh", "zh-Hant", "ja", "en", "ar", "ko"} < set(config("nllb").language_tokens)


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("tagged_marian", [], "Give --src and --tgt"),
        ("tagged_marian", ["--tgt=fr"], "cannot translate into fr"),
        ("marian", ["--src=ja", "--tgt=zh"], "was trained for --src zh, not ja"),
        ("marian", ["--src=../x"], "not a language code"),
        ("m2m", ["--src=zh"], "keeps all of its languages"),
    ],
)
def test_a_wrong_language_is_refused(public, tmp_path, capfd, family, flags, message):
    assert message in refusal(capfd, "import", public(family), "--out", tmp_path / "out", *flags)
    assert not list(tmp_path.iterdir())


def test_an_altered_normaliser_is_refused(public, tmp_path):
    out = dstrain.import_model(public("marian"), out=tmp_path)
    (out / "normaliser.bin").write_bytes(b"cut")
    with pytest.raises(dstrain.UserError, match=r"normaliser\.bin is altered"):
        dstrain.Translator.load(out)
