"""`dstrain prepare --mono` and `dstrain extract`, as commands."""

import bz2
import unicodedata

import pytest
from support import read_pairs, refusal, run_cli, train_tiny, write_pairs

import dstrain
from dstrain.commands.preparation.summary import summarise
from dstrain.corpus.conventions import Convention
from dstrain.data.prepared import PreparedCorpus

ASPEC_STYLE = ["ＤＮＡを，３．５％（ｗ／ｖ）で調べた。"] * 5
MANUAL_STYLE = ["DNAを、3.5%(w/v)で調べた。"] * 5
ARTICLE = "図書館は町の東にある建物である。毎朝九時に開く。"


def sentences(data, split):
    return [line for (line,) in dstrain.show(data, split)]


def dump(*bodies, namespace=0):
    pages = "".join(
        f"<page>\n<title>頁{number}</title>\n<ns>{namespace}</ns>\n<revision><text>{body}</text></revision>\n</page>\n"
        for number, body in enumerate(bodies)
    )
    opening = '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.10/" xml:lang="ja">'
    return f"{opening}\n{pages}</mediawiki>\n".encode()


@pytest.mark.parametrize(
    ("corpus", "language", "sentence", "expected"),
    [
        (
            ASPEC_STYLE,
            "ja",
            "RNAは、1,000個(約2.5%)のｶﾞﾗｽだ。",
            "ＲＮＡは，１，０００個（約２．５％）のガラスだ。",
        ),
        (MANUAL_STYLE, "ja", "ＲＮＡは，２．５％（約）だ。", "RNAは、2.5%(約)だ。"),
        (MANUAL_STYLE + ["a, b"] * 5, "ja", "本は，１，０００冊だ。", "本は、1,000冊だ。"),
        (ASPEC_STYLE + MANUAL_STYLE, "ja", "RNAは、２個，だ。", "RNAは、２個，だ。"),
        (["他用了12本，很好。"] * 5, "zh", "甲、乙有1,000本,很好。", "甲、乙有1,000本，很好。"),
        (ASPEC_STYLE, "ja", "RNA は 、 2 個", "ＲＮＡ は ， ２ 個"),
    ],
)
def test_text_takes_the_parallel_corpus_convention(corpus, language, sentence, expected):
    assert Convention(corpus, language)(sentence) == expected


@pytest.fixture
def parallel(text, tmp_path):
    train, dev = read_pairs(text / "train")[:100], read_pairs(text / "dev")
    splits = {
        "train": write_pairs(tmp_path / "train", train),
        "dev": text / "dev",
        "test": text / "test",
    }
    return {"src": "zh", "tgt": "ja", "vocab_size": 600, **splits}, train, dev


def test_repeats_and_dev_or_test_sentences_are_removed(text, tmp_path, parallel):
    options, train, dev = parallel
    test_sentence = next(ja for _, ja in read_pairs(text / "test") if "２" in ja or "３" in ja)
    half_width = test_sentence.translate(str.maketrans("２３", "23"))
    lines = [
        "本を3冊読んだ。",
        "本を３冊読んだ。",
        "本を3冊読んだ。",
        dev[0][1],
        " ".join(dev[1][1]),
        half_width,
        train[0][1],
    ]
    (tmp_path / "mono.ja").write_text("\n".join(lines), "utf-8")
    manifest = dstrain.prepare(out=tmp_path / "data", mono={"ja": tmp_path / "mono.ja"}, **options)
    assert sorted(sentences(tmp_path / "data", "mono.ja")) == sorted(
        ["本を３冊読んだ。", *(ja for _, ja in train)]
    )
    assert sentences(tmp_path / "data", "mono-dev.ja") == [ja for _, ja in dev]
    assert sorted(dstrain.show(tmp_path / "data")) == sorted(train)
    assert "3 repeated, 3 also in dev or test" in summarise(manifest)
    assert "full-width digits" in summarise(manifest)


def test_chinese_takes_the_script_of_the_pairs(tmp_path):
    train = write_pairs(tmp_path / "train", [("這個鎮很小。", "この町は小さい。")])
    dev = write_pairs(tmp_path / "dev", [("霧很濃。", "霧が濃い。")])
    (tmp_path / "mono").write_text("台上有燈。\n桥很长。\n雾很浓。\n", "utf-8")
    mono = {"zh": tmp_path / "mono"}
    dstrain.prepare(out=tmp_path / "data", src="zh", tgt="ja", train=train, dev=dev, mono=mono)
    assert set(sentences(tmp_path / "data", "mono.zh")) == {
        "台上有燈。",
        "橋很長。",
        "這個鎮很小。",
    }


def test_a_sample_is_seeded_and_spans_the_input(text, tmp_path, parallel):
    options, train, _ = parallel
    everything = (text / "mono.ja").read_text("utf-8").splitlines()
    samples = []
    for name, extra in {"a": {}, "b": {"seed": 2}, "c": {"mono_add_train": True}}.items():
        extra = {"mono_add_train": False} | extra
        dstrain.prepare(
            out=tmp_path / name, mono={"ja": text / "mono.ja"}, mono_sample=200, **options, **extra
        )
        samples.append(set(sentences(tmp_path / name, "mono.ja")))
    first, other_seed, with_train = samples
    assert len(first) == 200 and 70 < len(first & set(everything[:750])) < 130
    assert first != other_seed and with_train == first | {ja for _, ja in train}


def test_monolingual_text_alone_pretrains_and_transfers_to_new_pairs(text, tmp_path):
    mono = {language: text / f"mono.{language}" for language in ("zh", "ja")}
    dstrain.prepare(out=tmp_path / "mono", mono=mono, vocab_size=600)
    kept, held_out = (
        set(sentences(tmp_path / "mono", split)) for split in ("mono.ja", "mono-dev.ja")
    )
    assert (len(kept), len(held_out)) == (1425, 75) and not kept & held_out
    train_tiny(tmp_path / "mono", tmp_path / "lm", recipe="mlm-tiny")
    with pytest.raises(dstrain.UserError, match="only monolingual"):
        train_tiny(tmp_path / "mono", tmp_path / "run")
    dstrain.prepare(
        out=tmp_path / "pairs",
        src="zh",
        tgt="ja",
        train=text / "train",
        dev=text / "dev",
        vocab=tmp_path / "lm",
    )
    assert train_tiny(tmp_path / "pairs", tmp_path / "run", init=tmp_path / "lm")["steps"] == 6


def test_segmented_text_keeps_its_word_boundaries(text, tmp_path):
    lines = (
        (text / "mono.ja")
        .read_text("utf-8")
        .replace("は", " は ")
        .replace("を", " を ")
        .replace("の", " の ")
    )
    (tmp_path / "words.ja").write_text(lines, "utf-8")
    dstrain.prepare(out=tmp_path / "data", mono={"ja": tmp_path / "words.ja"}, vocab_size=600)
    assert set(sentences(tmp_path / "data", "mono.ja")) < set(lines.splitlines())
    vocabulary = PreparedCorpus(tmp_path / "data").vocabulary("ja")
    assert not any(
        " " in piece.strip()
        for piece in vocabulary.decode([[id] for id in range(4, len(vocabulary))])
    )


def test_a_dump_goes_through_extract_and_prepare(tmp_path, parallel):
    path = tmp_path / "jawiki-pages-articles.xml.bz2"
    path.write_bytes(bz2.compress(dump(ARTICLE, "{{a|" * 5000 + "}}" * 5000)))
    expected = ["図書館は町の東にある建物である。", "毎朝九時に開く。"]
    assert run_cli("extract", path, "--lang", "ja").stdout.splitlines() == expected
    assert list(dstrain.extract(str(path), lang="ja")) == expected
    manifest = dstrain.prepare(
        out=tmp_path / "data", mono={"ja": path}, mono_add_train=False, **parallel[0]
    )
    assert sorted(sentences(tmp_path / "data", "mono.ja")) == sorted(expected)
    assert "1 skipped pages" in summarise(manifest)


@pytest.mark.parametrize(
    ("content", "language", "message"),
    [
        (bz2.compress(dump(ARTICLE))[:-20], "ja", "cut short"),
        (bz2.compress(dump(ARTICLE, namespace=4)), "ja", "no articles"),
        (bz2.compress(dump(ARTICLE, "Fog.", "Mist.")), "ja", "yield no sentence"),
        (bz2.compress(dump(ARTICLE)), "zh", "not 'zh'"),
        (bz2.compress(dump(ARTICLE)), "en", "neither --src"),
    ],
    ids=["cut", "no_articles", "mostly_nothing", "swapped", "third_language"],
)
def test_a_bad_dump_leaves_no_output(text, tmp_path, capfd, content, language, message):
    (tmp_path / "dump.xml.bz2").write_bytes(content)
    command = [
        "prepare",
        "--out",
        tmp_path / "data",
        "--src",
        "zh",
        "--tgt",
        "ja",
        "--train",
        text / "train",
        "--dev",
        text / "dev",
    ]
    assert message in refusal(capfd, *command, "--mono", f"{language}={tmp_path / 'dump.xml.bz2'}")
    assert not (tmp_path / "data").exists()


def test_a_decomposed_corpus_prepares_like_the_composed_one(text, tmp_path):
    pairs = read_pairs(text / "train")[:200]
    pairs[0] = "ＡＢ的lǚ字。", "ＡＢのｶﾞとガ。"
    manifests = []
    for form in ("NFC", "NFD"):
        (folder := tmp_path / form).mkdir()
        rows = [[unicodedata.normalize(form, side) for side in pair] for pair in pairs]
        article = unicodedata.normalize(form, ARTICLE)
        (folder / "plain").write_text(f"また、{article}\n" + "\n".join(ja for _, ja in rows[150:]))
        (folder / "dump").write_bytes(dump(article))
        manifests.append(
            dstrain.prepare(
                out=folder / "data",
                src="zh",
                tgt="ja",
                train=write_pairs(folder / "train", rows[:130]),
                dev=write_pairs(folder / "dev", rows[130:150]),
                mono={"ja": [folder / "plain", folder / "dump"]},
                vocab_size=600,
            )
        )
    composed, decomposed = (each.model_dump(exclude={"input_fingerprint"}) for each in manifests)
    assert composed == decomposed
    assert pairs[0] in dstrain.show(tmp_path / "NFD" / "data")
