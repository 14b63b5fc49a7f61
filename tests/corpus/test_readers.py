"""Users' files, as they really save them, give the pairs of the clean file or a clear error."""

import bz2
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_pairs

from dstrain.base.errors import UserError
from dstrain.corpus import lines
from dstrain.corpus.aspec import open_aspec
from dstrain.corpus.pairs import open_pairs

PAIRS = [
    ("你好。", "こんにちは。"),
    ("ＡＢＣ，（１）", '彼は"はい"と言った。'),
    (" 空格 ", "空白\u3000"),
]
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
ZH_JA = ("zh", "ja")

plain_lines = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"], exclude_characters="\ufeff"),
    min_size=1,
)


def decoded(content):
    return list(lines.decode_lines(io.BytesIO(content), "file"))


@given(
    st.lists(plain_lines, min_size=1),
    st.sampled_from(["\n", "\r\n", "\r\r\n", "\r"]),
    st.booleans(),
    st.booleans(),
)
def test_line_ends_and_byte_order_marks_change_nothing(rows, ending, has_mark, ends_last_line):
    assert (
        decoded(("\ufeff" * has_mark + ending.join(rows) + ending * ends_last_line).encode())
        == rows
    )


@pytest.mark.parametrize("inner", "\r\u2028\u2029\x85\f\v\x1e")
def test_a_line_break_inside_a_sentence_becomes_a_space(tmp_path, inner):
    write_pairs(tmp_path / "x", [(f"甲{inner}乙", "あ"), ("丙", f"い{inner}う")])
    assert list(open_pairs(tmp_path / "x", ZH_JA)) == [("甲 乙", "あ"), ("丙", "い う")]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_and_tsv(tmp_path, suffix):
    compress = COMPRESSORS[suffix]
    for side, language in enumerate(ZH_JA):
        (tmp_path / f"v1.0.{language}{suffix}").write_bytes(
            compress("\n".join(pair[side] for pair in PAIRS).encode())
        )
    (tmp_path / f"x.tsv{suffix}").write_bytes(compress("\n".join(map("\t".join, PAIRS)).encode()))
    assert list(open_pairs(tmp_path / "v1.0", ZH_JA)) == PAIRS
    assert list(open_pairs(tmp_path / f"x.tsv{suffix}", ZH_JA)) == PAIRS


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_a_cut_or_misnamed_archive_is_refused(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    path.write_bytes(COMPRESSORS[suffix](b"a line\n" * 100)[:-12])
    with pytest.raises(UserError, match="cut short"):
        list(lines.read_lines(path))
    path.write_bytes(b"plain text, long enough for a header\n")
    with pytest.raises(UserError, match=rf"Cannot read .*x\{suffix}"):
        list(lines.read_lines(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"fine\n" + "日本語\n".encode("shift_jis"), "line 2: not UTF-8"),
        ("text\n".encode("utf-16"), "line 1: not UTF-8"),
        ("text\n".encode("utf-16-le"), "line 1: not UTF-8"),
        ("一\n二".encode()[:-1], "cut short"),
        (b"x" * (lines.MAX_LINE_BYTES + 1), "line 1: longer than"),
    ],
    ids=["shift_jis", "utf16", "utf16_without_mark", "cut", "huge"],
)
def test_unreadable_text_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        decoded(content)


def test_unequal_sides_give_both_counts_but_a_blank_tail_is_fine(tmp_path):
    write_pairs(tmp_path / "x", PAIRS)
    with (tmp_path / "x.ja").open("a") as stream:
        stream.write("\n \n")
        stream.flush()
        assert list(open_pairs(tmp_path / "x", ZH_JA)) == PAIRS
        stream.write("extra\n")
    with pytest.raises(UserError, match=r"x\.zh has 3 lines but .*x\.ja has 6"):
        list(open_pairs(tmp_path / "x", ZH_JA))


def test_missing_and_ambiguous_files_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"x\.zh does not exist"):
        open_pairs(tmp_path / "x", ZH_JA)
    write_pairs(tmp_path / "x", PAIRS)
    (tmp_path / "x.ja.gz").touch()
    with pytest.raises(UserError, match="Both"):
        open_pairs(tmp_path / "x", ZH_JA)


def write_aspec(root, files):
    for name, rows in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(" ||| ".join(row) + "\n" for row in rows), "utf-8")


def read_aspec(folder, languages, pairs=None):
    return {
        split: list(reader) for split, (reader,) in open_aspec(folder, languages, pairs).items()
    }


def test_aspec_jc_in_both_directions(tmp_path):
    splits = ("train", "dev", "devtest", "test")
    write_aspec(
        tmp_path / "ASPEC-JC",
        {f"{split}/{split}.txt": [("ID-1", f"和{split}", f"中|||{split}")] for split in splits},
    )
    assert read_aspec(tmp_path, ZH_JA) == {
        split: [(f"中|||{split}", f"和{split}")] for split in splits
    }
    assert read_aspec(tmp_path / "ASPEC-JC", ("ja", "zh"))["dev"] == [("和dev", "中|||dev")]
    with pytest.raises(UserError, match=r"train-1\.txt does not exist"):
        read_aspec(tmp_path / "ASPEC-JC", ("ja", "en"))


@pytest.mark.parametrize("dash", ["-", ""])
def test_aspec_je_keeps_as_much_of_the_tail_as_asked(tmp_path, dash):
    files = {
        f"train/train{dash}{n}.txt": [("0.5", "doc", "1", f"和{n}{m}", f"en{n}{m}") for m in "ab"]
        for n in "123"
    }
    write_aspec(tmp_path, files | {"dev/dev.txt": [("doc", "1", "和", "en")]})
    assert len(read_aspec(tmp_path, ("ja", "en"))["train"]) == 6
    assert read_aspec(tmp_path, ("en", "ja"), 3) == {
        "train": [("en1a", "和1a"), ("en1b", "和1b"), ("en2a", "和2a")],
        "dev": [("en", "和")],
    }


def test_a_wrong_aspec_field_count_names_file_and_line(tmp_path):
    write_aspec(
        tmp_path,
        {"train/train.txt": [("1", "和", "中"), ("2", "和")], "dev/dev.txt": [("1", "和", "中")]},
    )
    with pytest.raises(UserError, match=r"train\.txt, line 2: 2 fields"):
        read_aspec(tmp_path, ZH_JA)
