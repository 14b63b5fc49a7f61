"""`dstrain vocab`, reserved symbols and tags."""

from pathlib import Path

import pytest
import sentencepiece
from support import read_pairs, refusal

import dstrain
from dstrain.cli.main import main
from dstrain.commands.preparation import folder as corpus_folder
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.symbols import is_whole

LANGUAGES = "zh", "ja", "en"


@pytest.fixture(scope="module")
def shared(text, tmp_path_factory):
    out = tmp_path_factory.mktemp("vocab")
    texts = [f"{language}={text}/train.{language}" for language in LANGUAGES]
    flags = ["--out", str(out), "--vocab-size", "700", "--reserve", "<law>", '<a,"b>']
    assert main(["vocab", *texts, *flags]) == 0
    return out


def prepare(text, out, tgt="ja", **options):
    splits = {split: text / split for split in ("train", "dev", "test")}
    return dstrain.prepare(out=out, src="zh", tgt=tgt, **splits, **options)


def test_corpora_share_it_and_its_symbols_are_whole(text, shared, tmp_path):
    fingerprints = {
        entry.fingerprint
        for tgt in ("ja", "en")
        for entry in prepare(text, tmp_path / tgt, tgt, vocab=shared).vocabularies.values()
    }
    vocabulary = PreparedCorpus(shared).vocabulary("en")
    assert fingerprints == {vocabulary.fingerprint}
    assert all(is_whole(symbol, vocabulary) for symbol in ("<law>", '<a,"b>', "<bt>"))
    lines = ["<law>书<bt> x <la w>", " <bt>"]
    assert vocabulary.decode(vocabulary.encode(lines).to_lists()) == lines


def test_another_spelling_of_a_language_is_covered(text, tmp_path):
    out = dstrain.vocab({"zho_Hans": text / "dev.zh", "jpn": text / "dev.ja"}, out=tmp_path / "v")
    entries = prepare(text, tmp_path / "data", vocab=out).vocabularies.values()
    assert {x.fingerprint for x in entries} == {PreparedCorpus(out).vocabulary("jpn").fingerprint}


def test_a_users_own_pieces_keep_their_ids_and_text_survives(text, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        input=text / "train.en", model_prefix=tmp_path / "own", vocab_size=60, minloglevel=2
    )
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "own.model"))
    texts = {language: text / f"train.{language}" for language in LANGUAGES}
    out = dstrain.vocab(texts, out=tmp_path / "v", spm=tmp_path / "own.model", reserve="<law>")
    prepare(text, tmp_path / "data", "en", vocab=out, max_ratio=0)
    assert list(dstrain.show(tmp_path / "data", "dev")) == read_pairs(text / "dev", ("zh", "en"))
    vocabulary = PreparedCorpus(out).vocabulary("en")
    assert vocabulary.pieces(range(3, 60)) == own.id_to_piece(list(range(3, 60)))
    assert is_whole("<law>", vocabulary) and is_whole("<bt>", vocabulary)


def test_a_prepared_corpus_stands_for_its_text(data, tmp_path, capfd):
    out = dstrain.vocab({"zh": data, "ja": data}, out=tmp_path / "v", vocab_size=600)
    lines = [source for source, _ in dstrain.show(data, "dev")]
    sizes = [len(PreparedCorpus(x).vocabulary("zh").encode(lines).tokens) for x in (out, data)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.2)
    assert "has no en text" in refusal(capfd, "vocab", f"en={data}", "--out", tmp_path / "w")


def test_a_language_with_little_text_gets_its_share_of_pieces(tmp_path):
    def words(letters, count):
        return [f"{a}{b}{c}" for a in letters for b in letters for c in letters][:count]

    texts = {"src": words("abcdefgh", 60), "tgt": words("stuvwxyz", 60)}
    for (language, own), count in zip(texts.items(), (10, 1), strict=True):
        lines = [
            f"{at} " + " ".join(own[:length]) for at in range(count) for length in range(1, 60)
        ]
        (tmp_path / language).write_text("\n".join(lines))
    out = dstrain.vocab({key: tmp_path / key for key in texts}, out=tmp_path / "v", vocab_size=350)
    vocabulary = PreparedCorpus(out).vocabulary("src")
    much, little = vocabulary.encode([" ".join(own) for own in texts.values()]).lengths
    assert little == pytest.approx(much, rel=0.2)


@pytest.mark.parametrize("tag", ["<law>", "<news>"])
@pytest.mark.parametrize("reuses", [False, True])
def test_a_tag_begins_training_sources_only(text, shared, tmp_path, tag, reuses):
    options = {"vocab": shared} if reuses else {"vocab_size": 600}
    prepare(text, tmp_path, tag=tag, **options)
    corpus, given = PreparedCorpus(tmp_path), set(read_pairs(text / "train"))
    sources, targets = zip(*corpus.lines("train"), strict=True)
    assert all(source.startswith(tag) for source in sources)
    bare = [source.removeprefix(tag).lstrip() for source in sources]
    assert set(zip(bare, targets, strict=True)) <= given
    vocabulary = corpus.vocabulary("zh")
    assert vocabulary.encode(sources).to_lists() == corpus.read_split("train")[0].to_lists()
    assert is_whole(tag, vocabulary) == (tag == "<law>" or not reuses)
    for split in ("dev", "test"):
        assert list(corpus.lines(split)) == read_pairs(text / split)


def test_a_corpus_from_before_the_default_tag_is_mended_with_its_own_pieces(text, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus_folder, "lacks_default_tag", lambda *_: True)
        before = prepare(text, tmp_path, vocab_size=600)
    assert not is_whole("<bt>", PreparedCorpus(tmp_path).vocabulary("zh"))
    (tmp_path / "train-00000.tar").unlink()
    assert prepare(text, tmp_path, vocab_size=600) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("vocab zh=TEXT/train.zh --reserve <mask>", "own pieces"),
        ("vocab zh=TEXT/train.zh --reserve a▁b", "cannot be a symbol"),
        ("vocab zh=TEXT/train.zh --vocab-size 20", "or more"),
        ("vocab zh=TEXT/train.zh --spm TEXT/dev.zh --vocab-size 900", "Remove --vocab-size"),
        ("vocab zh=TEXT/train.zh --spm TEXT/dev.zh", "dev.zh: "),
        ("vocab zh=TEXT/absent", "does not exist"),
        ("vocab TEXT/train.zh", "LANG=PATH"),
        ("prepare --mono zh=TEXT/mono.zh --tag <a>", "--tag begins"),
        ("prepare --mono zh=TEXT/mono.zh --vocab VOCAB --reserve <new>", "has no piece <new>"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(text, shared, tmp_path, capfd, words, message):
    words = words.replace("TEXT", str(text)).replace("VOCAB", str(shared)).split()
    assert message in refusal(capfd, *words, "--out", tmp_path / "out")
    assert not Path(tmp_path, "out").exists()


def test_it_is_no_corpus(shared, capfd):
    assert "only a vocabulary" in refusal(capfd, "show", shared)
