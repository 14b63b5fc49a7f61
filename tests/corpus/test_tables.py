"""A table, however it was saved, gives its pairs or a clear error."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstrain.base.errors import UserError
from dstrain.corpus.pairs import open_pairs

PAIRS = [
    ("猫在睡觉。", "猫が寝ています。"),
    ('他说"走吧",然后出门了。', '彼は"行こう"と言って,外に出た。'),
    ("好,我知道;谢谢。", "はい,知っています;どうも。"),
]
ROWS = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def read(folder, content, suffix=".tsv", columns=(), languages=("zh", "ja")):
    path = folder / f"table{suffix}"
    path.write_bytes(content.encode())
    return list(open_pairs(path, languages, columns))


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


noise = st.text(' ",;\t\n', max_size=4)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(noise, noise), min_size=1, max_size=5),
    st.sampled_from([(".tsv", "\t"), (".csv", ","), (".csv", ";"), (".CSV", "\t")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([[], [["zh", "ja"]], [["Set 1", ""], [], ["原文", "訳文"]]]),
    st.booleans(),
)
def test_any_spreadsheet_gives_its_pairs(
    tmp_path_factory, marks, form, quoting, ending, top, has_scores
):
    # A tab and a line break in one cell of a TSV file look like two rows; see the next test.
    marks = [
        [each.replace("\n", "" if "\t" in each or ending == "\r" else "\n") for each in pair]
        for pair in marks
    ]
    pairs = [PAIRS[0], *((f"猫{one}睡了。", f"猫は{other}寝た。") for one, other in marks)]
    rows = [[*row, *["score"] * (has_scores and len(set(row) - {""}) == 2)] for row in top]
    rows += [[*pair, *[0.5] * has_scores] for pair in pairs]
    content = saved(rows, delimiter=form[1], quoting=quoting, lineterminator=ending)
    expected = [tuple(side.replace("\n", " ") for side in pair) for pair in pairs]
    assert read(tmp_path_factory.getbasetemp(), content, form[0]) == expected


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        [('"你好。"', '"こんにちは。"'), PAIRS[0]],
        [('"好,走吧。"', "「はい,行こう。」"), PAIRS[0]],
        [('"你好。', "こんにちは。"), ('再见。"', "さようなら。")],
        [('"乙" 和 "丙"', '"開く')],
    ],
)
def test_quotation_marks_that_no_spreadsheet_wrote_are_text(tmp_path, pairs):
    assert read(tmp_path, "\n".join(map("\t".join, pairs))) == pairs


def test_excel_quotes_for_a_comma_alone(tmp_path):
    content = '猫在睡觉。\t猫が寝ています。\n"好,走吧。"\t"はい,行こう。"\n'
    assert read(tmp_path, content) == [PAIRS[0], ("好,走吧。", "はい,行こう。")]


@pytest.mark.parametrize(
    "top",
    [
        "ZH \tJA \t",
        "zho_Hans\tjpn_Jpan",
        "Chinese (Simplified)\tJapanese",
        "中文\t日本語",
        "汉语\t日语",
        "中国語\t和文",
        "Chinesisch\tJapanisch",
        "китайский\tяпонский",
        "sourceText\ttargetText",
        "text_zh\ttext_ja",
        "源语言\t目标语言",
        "col1\tcol2",
        "Lähde\tKohde",
        "My sentences\t\n\t\nzh\tja",
        "# Exported today.\n# From the archive",
        "Exported\t2031-01-02\nsource\ttarget",
    ],
)
def test_titles_and_headers_are_no_pairs(tmp_path, top):
    assert read(tmp_path, f"{top}\n{ROWS}") == PAIRS


@pytest.mark.parametrize(
    "first",
    [("中文", "中国語"), ("来源", "ソース"), ("确定", "OK"), ("概述", "概要"), ("猫。", "")],
)
def test_a_short_first_pair_is_no_header(tmp_path, first):
    assert read(tmp_path, "\t".join(first) + f"\n{ROWS}") == [first, *PAIRS]


def test_totals_and_padding_are_no_text(tmp_path):
    content = '猫。, "ねこ, です。", 1\n狗。, いぬ。, 2\nTotal, , 3\n'
    assert read(tmp_path, content, ".csv", ["1", "2"]) == [
        ("猫。", "ねこ, です。"),
        ("狗。", "いぬ。"),
    ]


def test_columns_are_found_by_their_names_or_chosen(tmp_path):
    rows = [[f"s{n}", target, 0.9, "fine", source] for n, (source, target) in enumerate(PAIRS)]
    assert read(tmp_path, saved([["id", "ja", "score", "note", "zh"], *rows]), ".csv") == PAIRS
    unknown = saved([["id", "Sent B", "score", "note", "Sent A"], *rows])
    for columns in (["sent a", "Sent B"], ["5", "2"]):
        assert read(tmp_path, unknown, ".csv", columns) == PAIRS
    assert read(tmp_path, saved(rows), ".csv", ["5", "2"]) == PAIRS
    for columns, message in [([], "--columns"), (["x", "id"], "no columns 'x'"), ("16", "1 to 5")]:
        with pytest.raises(UserError, match=message):
            read(tmp_path, unknown, ".csv", columns)


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        (lambda zh, ja: {"ja": ja, "score": 0.5, "zh": zh}, []),
        (lambda zh, ja: {"id": 1, "translation": {"ja": ja, "zh": zh}}, []),
        (lambda zh, ja: {"tgt": ja, "src": zh}, []),
        (lambda zh, ja: [zh, ja], []),
        (lambda zh, ja: {"b": ja, "pair": {"a": zh}}, ["a", "b"]),
    ],
)
def test_json_lines(tmp_path, record, columns):
    content = "\n\n".join(json.dumps(record(*pair)) for pair in PAIRS)
    assert read(tmp_path, content, ".jsonl", columns) == PAIRS


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".tsv", f"{ROWS}乙,い\n", "line 4: 1 field"),
        (".tsv", f"{ROWS}乙\t丙\tい\n", "line 4: 3 field"),
        (".tsv", "猫在睡觉。,猫が寝ています。\n", "line 1: 1 field"),
        (".csv", "甲。,0.5\n乙。,0.7\n", "--columns"),
        (".csv", '甲,あ\n"乙,い\n丙,う\n', "line 2: a quoted cell"),
        (".jsonl", '{"a": "甲", "b": "あ"}', "--columns"),
        (".jsonl", '{"zh": "甲", "ja": "あ"}\n{"zh": "乙"}', "line 2: 'ja' is missing"),
        (".jsonl", '{"zh": "甲", "ja": "あ"}\n{"zh": "乙",', "line 2: not a JSON"),
        (".jsonl", '{"zh": "\\ud800", "ja": "あ"}', "line 1: not a JSON"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, suffix, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, suffix)
