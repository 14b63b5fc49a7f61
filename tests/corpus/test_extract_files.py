"""Input formats, folders and bad files. All text here is invented."""

import bz2
import gzip
import json
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from support import run_cli

from dstrain.base.errors import UserError
from dstrain.corpus.mono import bzip_streams, extraction, readers, xml_dump
from dstrain.corpus.mono.batches import ExtractionCounts
from dstrain.corpus.mono.readers import input_files

SENTENCES = ["霧町は北の町である。", "港には灯台がある。"]
URL = "https://ja.wikipedia.org/wiki?curid=1"
HEADER = b'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/" xml:lang="ja">\n'
FOOTER = b"</mediawiki>\n"


def page(text, namespace=0, extra=""):
    return (
        f"<page><title>霧町</title><ns>{namespace}</ns>{extra}"
        f'<revision><text xml:space="preserve">{text}</text></revision></page>\n'
    ).encode()


def json_lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents).encode()


def parquet(**columns):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table(columns), sink)
    return sink.getvalue().to_pybytes()


def streams(*parts):
    return b"".join(map(bz2.compress, parts))


TEXT = "".join(SENTENCES)
OTHER_PAGES = page("これは会話の頁だ。", 1) + page(
    "転送の頁である。", extra='<redirect title="a"/>'
)
DUMP = HEADER + OTHER_PAGES + page(TEXT) + FOOTER
CIRRUS = {"namespace": 0, "language": "ja", "title": "霧町"}
INDEX = {"index": {"_id": "1"}}
FILES = {
    "dump.xml": DUMP,
    "windows.xml": b"\xef\xbb\xbf" + DUMP.replace(b"\n", b"\r\n"),
    "dump.xml.gz": gzip.compress(DUMP),
    "dump.xml-p1p9.bz2": bz2.compress(DUMP),
    "multistream.xml.bz2": streams(HEADER, OTHER_PAGES, page(TEXT), FOOTER),
    "cut-anywhere.xml.bz2": streams(DUMP[:7], b"", DUMP[7:-40], DUMP[-40:]),
    "wiki_00": f'<doc id="1" url="{URL}">\n題は霧である。\n\n{TEXT}\n</doc>\n'.encode(),
    "wiki_01": json_lines({"url": URL, "title": "題は霧だ。", "text": f"題は霧だ。\n\n{TEXT}"}),
    "cirrus.json.gz": gzip.compress(
        json_lines(
            INDEX,
            CIRRUS | {"text": f"{TEXT}[要出典]値は {{\\displaystyle x}} だ。 ^ これは脚注である。"},
            INDEX,
            CIRRUS | {"namespace": 4, "text": "これは方針である。"},
        )
    ),
    "cirrus.json": json_lines(INDEX, CIRRUS | {"text": f"項目 {TEXT}", "source_text": TEXT}),
    "train.parquet": parquet(url=[URL, URL], text=[f"概要\n{TEXT}\n\n北の町", None]),
}


@pytest.fixture
def write(tmp_path):
    def write_file(name, content=b""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write_file


def extract(path, language="ja", workers=1, counts=None):
    return list(extraction.extract(path, language, workers=workers, counts=counts))


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_sentences(write, name):
    assert extract(write(name, FILES[name]), "ja_JP") == SENTENCES


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_refused(write, name):
    with pytest.raises(UserError, match=f"{name}.*cut short"):
        extract(write(name, FILES[name][:-6]))


@pytest.mark.parametrize("name", FILES)
def test_a_dump_in_another_language_is_refused(write, name):
    with pytest.raises(UserError, match="'ja', not 'zh'"):
        extract(write(name, FILES[name]), "zh-CN")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml.bz2", streams(HEADER, page(TEXT)), "cut short"),
        (
            "a.xml.bz2",
            streams(HEADER, page(TEXT) * 99) + b"X" + streams(FOOTER)[1:],
            "Invalid data",
        ),
        ("a.xml", HEADER + OTHER_PAGES + FOOTER, "no articles"),
        (
            "a.xml",
            HEADER + page(TEXT) + page("It is wet.") * 2 + FOOTER,
            "2 of 3 articles yield no",
        ),
        ("a.xml", b"<mediawiki>" + page("雾镇是北方的一个小镇。") + FOOTER, "contradicts"),
        ("a.txt", b"The town is small.\n", "line 1.*contradicts"),
        ("a.txt", "霧@@ 町 だ 。\n".encode(), "line 1.*subword"),
        ("a.xml", HEADER + page("a & b") + FOOTER, "page '霧町': damaged XML"),
        ("a.xml", b'<?xml version="1.0"?><tmx/>', "not a MediaWiki export"),
        ("a.txt", b"\n \n", "no sentences"),
        ("a.txt", TEXT.encode("shift_jis"), "line 1: not UTF-8"),
        ("a.txt", bz2.compress(DUMP), "is compressed"),
        ("a.json", json_lines({"text": TEXT}, {"body": TEXT}), "line 2: no 'text'"),
        ("a.json", json.dumps([{"text": TEXT}], indent=1).encode(), "before the dump"),
        ("a.json", b"// a note\n" + json_lines({"text": TEXT}), "before the dump"),
        ("a.parquet", parquet(body=[TEXT]), "no 'text' column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_by_name(write, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        extract(write(name, content))


def test_plain_text_passes_through(write):
    path = write("a.txt", "\ufeff霧 の 國 。 次 の 文\r\n\n  \n{{a}} （）".encode())
    assert extract(path) == ["霧 の 國 。 次 の 文", "{{a}} （）"]
    assert extract(write("b.txt", "霧 鎮 很 小 。\n".encode()), "zh") == ["雾 镇 很 小 。"]


def test_redirects_that_wikiextractor_left_empty_are_no_failures(write):
    path = write("wiki_00", json_lines({"text": TEXT}, {"text": ""}, {"text": ""}))
    assert extract(path, "jpn_Jpan") == SENTENCES


def test_the_code_may_ask_for_traditional_chinese(write):
    assert extract(write("a.txt", "雾镇很小。\n".encode()), "zh-TW") == ["霧鎮很小。"]


def test_a_folder_is_read_in_natural_order_without_companion_files(write, tmp_path):
    wanted = [write(name) for name in ["AA/wiki_00", "part2.xml.bz2", "part10.xml.bz2"]]
    for name in ["a-multistream-index1.txt-p1p9.bz2", "a-md5sums.txt", ".git/a", "README.md"]:
        write(name)
    assert input_files(tmp_path) == wanted


def test_missing_input_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no dump"):
        input_files(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        input_files(tmp_path / "absent")


def test_order_and_counts_do_not_depend_on_workers(write, tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "MIN_BYTES_FOR_WORKERS", 0)
    monkeypatch.setattr(readers, "BATCH_BYTES", 500)
    expected = [f"これは{number}番目の町だ。" for number in range(60)]
    write("1.xml.bz2", streams(HEADER, *map(page, expected[:40]), FOOTER))
    write("2.xml", HEADER + b"".join(map(page, expected[40:])) + OTHER_PAGES + FOOTER)
    for workers in (1, 2):
        counts = ExtractionCounts()
        assert extract(tmp_path, workers=workers, counts=counts) == expected
        assert counts == ExtractionCounts(files=2, articles=60, other_pages=2, sentences=60)


def test_a_long_stream_after_short_ones_is_read_in_full(write, monkeypatch):
    monkeypatch.setattr(bzip_streams, "BLOCK_BYTES", 50)
    monkeypatch.setattr(bzip_streams, "MAX_STREAM_BYTES", 300)
    expected = [f"これは{number**5}番目の町だ。" for number in range(200)]
    content = streams(HEADER, b"".join(map(page, expected)), FOOTER)
    assert extract(write("a.xml.bz2", content)) == expected


def test_a_page_too_large_to_hold_is_counted(write, monkeypatch):
    monkeypatch.setattr(xml_dump, "MAX_PAGE_BYTES", 10_000)
    counts = ExtractionCounts()
    path = write("a.xml", HEADER + page("長い頁である。" * 50_000) + page(TEXT) + FOOTER)
    assert extract(path, counts=counts) == SENTENCES
    assert counts.skipped_pages == 1


def test_the_command_prints_the_sentences_before_a_cut(write):
    # Two, as reading runs a batch ahead.
    for name in ("a1.xml", "a2.xml"):
        write(name, DUMP)
    done = run_cli("extract", write("b.xml.bz2", streams(HEADER, page(TEXT))).parent, "--lang=ja")
    assert "cut short" in done.stderr and done.stdout.splitlines()[:2] == SENTENCES


def test_importing_loads_no_heavy_library():
    heavy = {"torch", "pyarrow", "opencc", "mwparserfromhell"}
    check = f"import sys, dstrain.corpus.mono; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
