"""XLM-R's shape, with random weights and with the real MiniLM's."""

import lzma
import unicodedata

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from public_models import assert_near, load, our_logits, source_ids, their_logits
from support import read_pairs, refusal

import dstrain
from dstrain.data.sentences import Sentences
from dstrain.model.inputs import as_packed
from dstrain.model.stored import StoredModel

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PLAIN = ["请先保存这个文件。", "先にこのファイルを保存してください。", "Save the file first."]
FULL_WIDTH = "文件（２个），已保存！"


def test_logits_equal_the_originals_and_the_exports(public, imported, text, tmp_path):
    stored = StoredModel.load(imported("xlm_roberta"))
    original, tokenizer = load(public("xlm_roberta"))
    out = dstrain.export(imported("xlm_roberta"), to="transformers", out=tmp_path / "out")
    exported, new_tokenizer = load(out)
    again = StoredModel.load(dstrain.import_model(out, out=tmp_path / "again"))
    for _, line in read_pairs(text / "test")[:4]:
        line = unicodedata.normalize("NFKC", line)
        ids = source_ids(stored, line)
        assert ids == new_tokenizer(line).input_ids == source_ids(again, line)
        assert ids == tokenizer(line).input_ids
        ids[2] = stored.transformer.special.mask
        ours, theirs = our_logits(stored, ids), their_logits(original, ids)
        assert_near(ours[:, : theirs.shape[1]], theirs)
        assert_near(ours, their_logits(exported, ids))
        assert_near(ours, our_logits(again, ids))
    assert again.config.origins[0].licence == "mit"


def test_continued_pretraining_starts_from_the_imported_head(imported, text, tmp_path):
    parent, mono = imported("xlm_roberta"), {"ja": text / "mono.ja"}
    splits = {"train": text / "test", "dev": text / "dev", "src": "zh", "tgt": "ja"}
    dstrain.prepare(out=tmp_path / "data", vocab=parent, mono=mono, **splits)
    settings = {"train.max_steps": 2, "tracking.mlflow": False, "objective.window": 64}
    options = {"data": tmp_path / "data", "init": parent, "ds_config": "zero0_fp32"}
    dstrain.train("finetune-mlm", out=tmp_path / "run", overrides=settings, **options)
    before, after = (StoredModel.load(each) for each in (parent, tmp_path / "run"))
    change = after.transformer.lm_head.dense.weight - before.transformer.lm_head.dense.weight
    assert 0 < change.abs().max() < 0.01
    model, _ = load(dstrain.export(tmp_path / "run", to="transformers", out=tmp_path / "out"))
    ids = source_ids(after, "先生は", "ja")
    assert_near(our_logits(after, ids, direction=["ja"]), their_logits(model, ids))


def test_the_card_gives_languages_and_licence(public, imported):
    config = StoredModel.load(imported("xlm_roberta")).config
    assert config.languages == config.vocabularies["ja"].languages == ["zh", "ja", "no", "zh-Hant"]
    assert [tuple(dict(each).values()) for each in config.origins] == [
        (public("xlm_roberta").name, None, "mit")
    ]


def test_added_pieces_start_near_the_old_ones_and_never_win(imported, text):
    stored = StoredModel.load(imported("xlm_roberta"))
    vocabulary, table = stored.vocabularies["zh"], stored.transformer.tokens.weight
    ids = {piece: at for at, piece in enumerate(vocabulary.pieces(range(len(vocabulary))))}
    assert torch.cosine_similarity(table[ids["？"]], table[ids["?"]], 0) > 0.95
    assert len(table.unique(dim=0)) == len(table)
    logits = our_logits(stored, source_ids(stored, "".join(read_pairs(text / "test")[0])))
    assert logits.argmax(-1).max() <= vocabulary.special.mask


def test_languages_can_be_named_where_no_card_does(public, tmp_path, capfd):
    for path in public("xlm_roberta").iterdir():
        if path.name != "README.md":
            (tmp_path / path.name).symlink_to(path)
    assert "--src and --tgt" in refusal(capfd, "import", tmp_path, "--out", tmp_path / "out")
    out = dstrain.import_model(tmp_path, out=tmp_path / "out", src="ko", tgt="en")
    assert StoredModel.load(out).config.languages == ["ko", "en"]


@pytest.mark.slow
def test_the_real_minilm_trimmed_gives_its_hidden_states(tmp_path):
    try:
        hf_hub_download(MINILM, "config.json")
    except LocalEntryNotFoundError:
        pytest.skip("the hub cannot be reached")
    (kept := tmp_path / "kept.xz").write_bytes(
        lzma.compress("\n".join([*PLAIN, FULL_WIDTH]).encode())
    )
    out = dstrain.import_model(MINILM, out=tmp_path / "ours", keep_pieces_of=[kept])
    stored = StoredModel.load(out)
    vocabulary, (origin,) = stored.vocabularies["zh"], stored.config.origins
    assert (origin.name, len(origin.revision), origin.licence) == (MINILM, 40, "apache-2.0")
    assert len(vocabulary) in range(0, 1000, 64)
    lines = [FULL_WIDTH, " Привет,  мир\t🙂"]
    assert vocabulary.decode(vocabulary.encode(lines).to_lists()) == lines
    assert not any(
        piece.startswith("<0x") for piece in vocabulary.pieces(source_ids(stored, FULL_WIDTH))
    )

    original = transformers.AutoModel.from_pretrained(MINILM).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    exported, new_tokenizer = load(dstrain.export(out, to="transformers", out=tmp_path / "again"))
    with torch.no_grad():
        for line in PLAIN:
            theirs = original(**tokenizer(line, return_tensors="pt")).last_hidden_state[0]
            ids = Sentences.from_lists([source_ids(stored, line)])
            assert_near(stored.transformer.encoder_states(as_packed(ids, 0)), theirs)
            again = exported.base_model(**new_tokenizer(line, return_tensors="pt"))
            assert_near(again.last_hidden_state[0], theirs)
