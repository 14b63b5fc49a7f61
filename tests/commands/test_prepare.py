"""`dstrain prepare` and `dstrain show`."""

import errno
import json
import shutil
from collections import Counter
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_pairs, refusal, run_cli, train_tiny, write_pairs

import dstrain
from dstrain.base.files import exclusive
from dstrain.commands.preparation import folder as corpus_folder
from dstrain.corpus.lines import as_one_line
from dstrain.data import encoding, shards
from dstrain.data.prepared import PreparedCorpus
from dstrain.studies.corpus import Corpus
from dstrain.studies.schema import Preparation

LONG = "长" * 100_000, "長" * 100_000
LOPSIDED = "书", "先生は本を買いました。" * 8
FAULTS = {"empty": ("空", " "), "too_long": LONG, "bad_ratio": LOPSIDED}


@pytest.fixture
def pairs(text):
    return read_pairs(text / "train")[:300]


def prepare(folder, train, dev=(("开发", "開発"),), **options):
    folder.mkdir(exist_ok=True)
    splits = {
        name: write_pairs(folder / name, rows) for name, rows in (("train", train), ("dev", dev))
    }
    return dstrain.prepare(
        out=folder / "data", src="zh", tgt="ja", **splits, **({"vocab_size": 600} | options)
    )


def stored(folder):
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.suffix in (".tar", ".model")
    }


@pytest.mark.parametrize("options", [{}, {"vocab_type": "unigram"}, {"separate_vocab": True}])
def test_text_survives_and_is_shuffled(tmp_path, pairs, options):
    odd = [("ＡＢＣ，（１）▁▁ 𠮷", "  前後\u3000に  空白 "), ("<mask> </s> <0x0A>", "ｶﾀｶﾅ\tと😀")]
    manifest = prepare(tmp_path, pairs + odd, odd, max_ratio=0, keep_overlap=True, **options)
    kept = list(dstrain.show(tmp_path / "data"))
    assert sorted(kept) == sorted(pairs + odd) and kept != pairs + odd
    assert list(dstrain.show(tmp_path / "data", "dev")) == odd
    assert len({entry.name for entry in manifest.vocabularies.values()}) == 1 + (
        "separate_vocab" in options
    )


@pytest.fixture(scope="module")
def vocabularies(text, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("ja-en")
    dstrain.prepare(
        out=out, src="ja", tgt="en", train=text / "train", dev=text / "dev", vocab_size=600
    )
    return [PreparedCorpus(folder).vocabulary("ja") for folder in (data, out)]


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from(" ▁a本")).map(
            as_one_line
        )
    )
)
def test_any_line_survives_the_vocabulary(vocabularies, lines):
    for vocabulary in vocabularies:
        assert vocabulary.decode(vocabulary.encode(lines).to_lists()) == lines


def test_filters_drop_and_count_training_pairs_only(tmp_path, pairs):
    short_and_lopsided = "是", "先生は本を買いました。"
    faulty = [*FAULTS.values(), pairs[0], pairs[0]]
    manifest = prepare(tmp_path, [*pairs, short_and_lopsided, *faulty], faulty, keep_overlap=True)
    assert sorted(dstrain.show(tmp_path / "data")) == sorted([*pairs, short_and_lopsided])
    assert +Counter(manifest.counts["train"]) == {"read": 306, "repeated": 2} | dict.fromkeys(
        FAULTS, 1
    )
    assert list(dstrain.show(tmp_path / "data", "dev")) == faulty
    assert manifest.counts["dev"] == {"also_in_train": 2}


@pytest.mark.parametrize(
    ("option", "pair"),
    [
        ({"keep_empty": True}, FAULTS["empty"]),
        ({"max_length": 0}, LONG),
        ({"max_ratio": 0}, LOPSIDED),
        ({"keep_repeats": True}, None),
    ],
    ids=["empty", "length", "ratio", "repeats"],
)
def test_each_filter_can_be_turned_off(tmp_path, pairs, option, pair):
    prepare(tmp_path, [*pairs, *FAULTS.values(), pairs[0]], **option)
    assert sorted(dstrain.show(tmp_path / "data")) == sorted([*pairs, pair or pairs[0]])


def test_training_copes_with_kept_oddities_or_says_why_not(tmp_path, pairs):
    prepare(
        tmp_path / "a",
        [*pairs, ("", "あ"), ("", "")],
        [pairs[0], ("", "あ"), ("书。" * 600, "本。" * 600)],
        keep_empty=True,
    )
    assert train_tiny(tmp_path / "a" / "data", tmp_path / "a" / "run")["dev_bleu"] >= 0
    prepare(tmp_path / "b", [*pairs, LONG], max_length=0)
    with pytest.raises(dstrain.UserError, match="max_positions"):
        train_tiny(tmp_path / "b" / "data", tmp_path / "b" / "run")


def test_a_messy_file_gives_the_same_bytes(tmp_path, pairs):
    prepare(tmp_path / "clean", pairs, pairs[:3])
    for split, rows in (("train", pairs), ("dev", pairs[:3])):
        for side, language in enumerate(("zh", "ja")):
            (tmp_path / f"{split}.{language}").write_bytes(
                ("\ufeff\r\n" + "\r\n\r\n".join(row[side] for row in rows)).encode()
            )
    dstrain.prepare(
        out=tmp_path / "messy",
        src="zh",
        tgt="ja",
        train=tmp_path / "train",
        dev=tmp_path / "dev",
        vocab_size=600,
    )
    assert stored(tmp_path / "messy") == stored(tmp_path / "clean" / "data")


def test_the_seed_alone_decides_the_order_over_many_workers_and_shards(tmp_path, text, monkeypatch):
    pairs = read_pairs(text / "train")
    prepare(tmp_path / "one", pairs)
    prepare(tmp_path / "other", pairs, seed=2)
    monkeypatch.setattr(encoding, "_TASK_BYTES", 20_000)
    monkeypatch.setattr(shards, "SHARD_BLOCKS", 2)
    manifest = prepare(tmp_path / "many", pairs[::-1])
    one, other, many = (
        list(dstrain.show(tmp_path / name / "data")) for name in ("one", "other", "many")
    )
    assert len(manifest.splits["train"].shards) == 2
    assert one == many != other
    # Global: the first tenth of the output draws on both halves of the input.
    assert 90 < len(set(one[:250]) & set(pairs[:1250])) < 160


def test_the_same_input_does_nothing_and_other_input_needs_overwrite(tmp_path, pairs):
    data = tmp_path / "data"
    prepare(tmp_path, pairs, separate_vocab=True)
    (data / "notes.txt").write_text("mine")
    times = {path: path.stat().st_mtime_ns for path in data.iterdir()}
    prepare(tmp_path, pairs, separate_vocab=True)
    with pytest.raises(dstrain.UserError, match="--overwrite"):
        prepare(tmp_path, pairs[:100])
    with pytest.raises(dstrain.UserError, match="--vocab-size"):
        prepare(tmp_path, pairs[:100], vocab_size=10, overwrite=True)
    assert times == {path: path.stat().st_mtime_ns for path in data.iterdir()}
    prepare(tmp_path, pairs[:100], overwrite=True)
    assert sorted(dstrain.show(data)) == sorted(pairs[:100])
    assert set(stored(data)) == {"train-00000.tar", "dev-00000.tar", "vocab.model"}
    assert (data / "notes.txt").read_text() == "mine"


def test_a_damaged_corpus_is_rebuilt(tmp_path, pairs):
    prepare(tmp_path, pairs)
    whole = stored(tmp_path / "data")
    (tmp_path / "data" / "train-00000.tar").write_bytes(bytes(len(whole["train-00000.tar"])))
    prepare(tmp_path, pairs)
    assert stored(tmp_path / "data") == whole
    (tmp_path / "data" / "manifest.json").write_text("{")
    assert prepare(tmp_path, pairs, overwrite=True).splits["train"].sentences == len(pairs)


def test_a_failure_while_publishing_leaves_no_corpus_and_can_be_repeated(
    tmp_path, pairs, monkeypatch
):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    prepare(tmp_path, pairs)
    with monkeypatch.context() as patch:
        patch.setattr(corpus_folder, "write_json", full_disk)
        with pytest.raises(OSError, match="No space"):
            prepare(tmp_path, pairs[:100], overwrite=True)
    with pytest.raises(dstrain.UserError, match="not a prepared corpus"):
        dstrain.show(tmp_path / "data")
    prepare(tmp_path, pairs[:100])
    assert sorted(dstrain.show(tmp_path / "data")) == sorted(pairs[:100])


def test_refusals_leave_nothing_behind(tmp_path, pairs, capfd):
    good, bad = write_pairs(tmp_path / "good", pairs), write_pairs(tmp_path / "bad", pairs)
    (tmp_path / "bad.ja").write_text("一行\n", "utf-8")
    command = ["prepare", "--src", "zh", "--tgt", "ja", "--out", tmp_path / "data", "--dev", good]
    assert "has 300 lines" in refusal(capfd, *command, "--train", bad)
    assert "--train is missing" in refusal(capfd, *command)
    assert "no pair" in refusal(
        capfd, *command, "--train", write_pairs(tmp_path / "blank", [("", "")])
    )
    assert "300 too long" in refusal(capfd, *command, "--train", good, "--max-length", 1)
    assert "--vocab-size" in refusal(capfd, *command, "--train", good, "--vocab-size", 100)
    assert "different language" in refusal(capfd, *command, "--train", good, "--tgt", "zh")
    assert not (tmp_path / "data").exists()
    assert "is not a prepared corpus" in refusal(
        capfd, *command, "--train", good, "--out", tmp_path
    )
    with exclusive(tmp_path / "data"):
        assert "Another job" in refusal(capfd, *command, "--train", good)


def test_a_vocabulary_is_reused_from_a_corpus_or_a_run(tmp_path, pairs, data, trained):
    for name, origin in (("corpus", data), ("run", trained)):
        prepare(tmp_path / name, pairs, vocab=origin, vocab_size=None)
        assert (
            stored(tmp_path / name / "data")["vocab.model"] == (data / "vocab.model").read_bytes()
        )


def test_a_later_format_asks_for_an_upgrade(data, tmp_path):
    manifest = shutil.copytree(data, tmp_path / "data") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(dstrain.UserError, match="Upgrade dstrain"):
        dstrain.show(manifest.parent)


@pytest.mark.slow
def test_the_commands_in_an_odd_folder(tmp_path, pairs):
    folder = tmp_path / """a b #1 ?x {1..2} 'q' "q" $x 语料"""
    folder.mkdir()
    first, second = write_pairs(folder / "a", pairs[:200]), write_pairs(folder / "b", pairs[150:])
    done = run_cli(
        "prepare",
        "--train",
        first,
        second,
        "--dev",
        first,
        "--keep-overlap",
        "--src",
        "zh",
        "--tgt",
        "ja",
        "--out",
        folder / "data",
    )
    assert "train: 300 pairs" in done.stdout and "50 repeated" in done.stdout
    assert "200 with a side that is also in train" in done.stdout
    assert sorted(run_cli("show", folder / "data").stdout.splitlines()) == sorted(
        map("\t".join, pairs)
    )
    assert train_tiny(folder / "data", folder / "run")["steps"] == 6
    assert len(dstrain.Translator.load(folder / "run").translate(["书"])) == 1


def test_copies_wrong_scripts_and_overlap_are_dropped_and_counted(tmp_path, pairs):
    *clean, dev = pairs
    untranslated = [("今天下雨。", "今天 下雨。"), ("今天下雨。", "It is raining today.")]
    overlapping = [(dev[0], "別の訳です。"), ("别的说法。", f"{dev[1]} ")]
    train = clean + untranslated + overlapping
    for name, kept in {"": [], "keep_copies": untranslated, "keep_overlap": overlapping}.items():
        options = {name: True} if name else {}
        counts = prepare(tmp_path / f"x{name}", train, [dev], max_ratio=0, **options).counts
        corpus = PreparedCorpus(tmp_path / f"x{name}" / "data")
        assert sorted(corpus.lines("train")) == sorted(clean + kept)
        assert corpus.overlap("dev") == (name == "keep_overlap")
        corpus.manifest.counts.clear()
        assert corpus.overlap("dev") == (name == "keep_overlap")
        if not name:
            dropped = {"copied": 1, "wrong_script": 1, "in_dev_or_test": 2}
            assert dropped.items() <= counts["train"].items()


def test_swapped_or_encoded_text_is_refused(tmp_path, pairs):
    with pytest.raises(dstrain.UserError, match="swapped"):
        prepare(tmp_path, [pair[::-1] for pair in pairs])
    with pytest.raises(dstrain.UserError, match=r"train\.ja, line 1: .*@@"):
        prepare(tmp_path, [(zh, f"{ja[0]}@@ {ja[1:]}") for zh, ja in pairs])
    assert not (tmp_path / "data").exists()


def test_test_sets_are_named_and_stored_apart(tmp_path, pairs):
    news, talks = write_pairs(tmp_path / "a=b", pairs[:2]), tmp_path / "talks.v2.tsv"
    talks.write_text("\t".join(pairs[2]), "utf-8")
    for test, names in [
        ([f"news={news}", str(talks)], ["news", "test"]),
        ([str(news), talks], ["a-b", "talks-v2"]),
        ({"wmt.news": news, "会話": talks}, ["wmt.news", "会話"]),
    ]:
        sets = prepare(tmp_path, pairs, test=test, overwrite=True).test_sets
        assert list(sets) == names
        shown = [list(dstrain.show(tmp_path / "data", split)) for split in sets.values()]
        assert shown == [pairs[:2], pairs[2:3]]
        assert len(stored(tmp_path / "data")) == 5
    for test, message in [([talks, talks], "Two test sets"), (f"../x={news}", "cannot name")]:
        with pytest.raises(dstrain.UserError, match=message):
            prepare(tmp_path, pairs, test=test, overwrite=True)


def test_a_study_passes_its_test_sets_and_columns_on(tmp_path, text):
    (tmp_path / "talks.csv").touch()
    splits = {"train": text / "train", "dev": text / "dev"}
    tests = [f"news={text / 'test'}", tmp_path / "talks.csv"]
    corpus = Corpus("zh", "ja", **splits, test=tests, columns=(2, 3))
    flags, _ = corpus.preparation(Preparation(keep_overlap=True), has_mono=False)
    assert flags["test"] == [tests[0], f"test={tests[1]}"]
    assert flags["columns"] == "2,3" and flags["keep_overlap"]


@pytest.mark.parametrize(
    ("is_corpus", "name", "options", "message"),
    [
        (False, "manifest.json", {}, "not a manifest"),
        (False, ".partial/notes", {}, "not a prepared corpus"),
        (True, "vocab.zh.model", {"separate_vocab": True}, "in the way"),
        (True, "vocab.zh.model", {}, None),
        (True, "test-00000.tar", {}, None),
    ],
)
def test_overwrite_leaves_the_users_files(tmp_path, pairs, is_corpus, name, options, message):
    if is_corpus:
        prepare(tmp_path, pairs)
    mine = tmp_path / "data" / name
    mine.parent.mkdir(parents=True, exist_ok=True)
    mine.write_text('{"format": 1}')
    with pytest.raises(dstrain.UserError, match=message) if message else nullcontext():
        prepare(tmp_path, pairs[:100], overwrite=True, **options)
    assert mine.read_text() == '{"format": 1}'
    if is_corpus:
        assert len(list(dstrain.show(tmp_path / "data"))) == (300 if message else 100)
