"""From the text of one page to its sentences. All text here is invented."""

from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstrain.corpus.mono.batches import Batch, Format
from dstrain.corpus.mono.chinese import in_script, is_traditional, resolve_converter_markup
from dstrain.corpus.mono.worker import sentences_of_batch

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def read_wikitext(text, language, traditional=False):
    page = f"<page><ns>0</ns><revision><text>{escape(text)}</text></revision></page>"
    batch = Batch(Path("dump.xml"), Format.XML, language, [page.encode()])
    return sentences_of_batch(batch, traditional)


def read_rendered(text, language):
    return sentences_of_batch(Batch(Path("wiki_00"), Format.DOC_BLOCKS, language, [text]))


@pytest.mark.parametrize(
    ("language", "wikitext", "expected"),
    [
        ("ja", "'''霧町'''は[[山|高山]]の[[町]]だ。", "霧町は高山の町だ。"),
        ("ja", "{{読み仮名|霧町|きりまち}}は町だ。", "霧町（きりまち）は町だ。"),
        ("ja", "{{ruby|霧|きり}}と<ruby>霜<rt>しも</rt></ruby>が出る。", "霧と霜が出る。"),
        ("ja", "{{仮リンク|霧川 (北)|en|Kiri|label=霧川}}が流れる。", "霧川が流れる。"),
        ("ja", "霧町（{{lang-en|Kiri}}、{{謎|x}}）は町だ。", "霧町（Kiri）は町だ。"),
        ("ja", "霧町（{{謎|x}}）は町だ{{要出典|date=1}}。", "霧町は町だ。"),
        ("ja", "霧は濃いものの{{Sfn|某|1999}}、船は出る。", "霧は濃いものの、船は出る。"),
        ("ja", "{{要出典範囲|date=1|[[霧]]が名物である}}。", "霧が名物である。"),
        ("ja", "広さは3km<sup>2</sup>だ<ref name=a/><ref>某書。</ref>。", "広さは3km²だ。"),
        ("ja", "霧の多い町で、\n船が来る。", "霧の多い町で、船が来る。"),
        ("ja", "{{箱\n|説明=箱の中の文だ。\n}}霧町は國の町だ。", "霧町は國の町だ。"),
        ("zh", "霧鎮有{{le|長橋|Long Bridge}}和{{tsl|en|Tower|高塔}}。", "雾镇有长桥和高塔。"),
        ("zh", "鎮上賣-{zh-tw:滑鼠;zh-cn:鼠标}-和「燈」。", "镇上卖鼠标和“灯”。"),
        ("en", "Mist ({{IPAc-en|m}}; born 1901) [[sail]]ed far.", "Mist (born 1901) sailed far."),
        ("en", "It is {{convert|3|to|5|km|mi}} long.{{efn|Or so.}}", "It is 3 to 5 km long."),
        ("en", "{{As of|2001|5}}, it is {{nowrap|{{math|1=a=b}}}}.", "As of May 2001, it is a=b."),
        ("en", "See [https://example.org the map]&nbsp;first.", "See the map first."),
        ("en", "[[File:A.png|thumb|A [[cap]] sits here.]]It is wet now.", "It is wet now."),
        ("en", "It is\nwet now.", "It is wet now."),
        ("en", "[[Fog: A Tale]] sold <!-- {{ -->well.[[de:Nebel]]", "Fog: A Tale sold well."),
        ("de", "Der Ort liegt am [[See]].[[Kategorie:Ort]]", "Der Ort liegt am See."),
    ],
)
def test_inline_markup_keeps_its_words(language, wikitext, expected):
    assert read_wikitext(wikitext, language)[0] == [expected]


def test_only_prose_is_kept():
    page = """{{Infobox
| note = The box holds a sentence.
}}
The town is small.
== The heading is a sentence. ==
{| class="wikitable"
|
{|
| The inner cell is wide.
|}
The outer cell goes on.
|}
[[File:Town.jpg|thumb|The caption is long.]]
* a bare item
* The item is a sentence.
<gallery>
A.jpg|The picture is old.
</gallery>
== References ==
=== Books ===
The book is listed here.
== Later ==
{{never closed
== Last ==
The town is quiet."""
    sentences, _ = read_wikitext(page, "en")
    assert sentences == ["The town is small.", "The item is a sentence.", "The town is quiet."]


@pytest.mark.parametrize("hole", ["{{謎の数|霧町}}", "<math>x^2</math>", "{{{1}}}", "[[閉じない"])
def test_a_sentence_with_a_hole_is_dropped_and_counted(hole):
    sentences, counts = read_wikitext(f"霧町は町だ。人口は{hole}人だ。港が一つある。", "ja")
    assert sentences == ["霧町は町だ。", "港が一つある。"]
    assert counts.unclean_sentences == 1


def test_debris_of_other_extractors_is_removed():
    text = "霧町（）は町だ[要出典]。値は formula_3 だ。古語の に由来する。港（、旧称）が&amp;ある。"
    assert read_rendered(text, "ja")[0] == ["霧町は町だ。", "港（旧称）が&ある。"]


def test_rendered_text_ends_at_its_references_but_not_at_an_early_heading():
    text = "Sources\nThe fog rises from the lake.\nReferences\nA book is here."
    assert read_rendered(text, "en")[0] == ["The fog rises from the lake."]


@pytest.mark.parametrize(
    "page",
    ["{{a|" * 500 + "}}" * 500, "[[a|" * 500, "{{a|\n" * 500, "{|\n" * 500, "長い。" * 400_000],
    ids=["templates", "links", "template lines", "tables", "huge"],
)
def test_huge_and_deeply_nested_pages_are_skipped(page):
    sentences, counts = read_wikitext("霧町は町だ。\n" + page, "ja")
    assert (sentences, counts.skipped_pages, counts.articles) == ([], 1, 0)


@pytest.mark.parametrize(
    ("markup", "shown"),
    [
        ("-{甲}-", "甲"),
        ("-{R|zh-cn:甲}-", "zh-cn:甲"),
        ("-{}-", ""),
        ("-{zh-hant:乙; zh-hans:甲;}-", "甲"),
        ("-{zh-hans:乙;zh-cn:甲}-", "甲"),
        ("-{zh-hk:乙}-", "乙"),
        ("-{A|zh-tw:[[乙|丙]];zh-cn:[[甲|丁]]}-", "[[甲|丁]]"),
        ("-{H|zh-cn:甲}--{T|甲}--{-|zh-cn:甲}-", ""),
        ("1-{{a}}-2", "1-{{a}}-2"),
    ],
)
def test_converter_markup(markup, shown):
    assert resolve_converter_markup(markup, traditional=False) == shown


def test_conversion_knows_phrases_and_leaves_simplified_text():
    assert in_script("乾隆看著乾燥的著名小鎮", False) == "乾隆看着干燥的著名小镇"
    assert in_script("这么显著，某某著一书", False) == "这么显著，某某著一书"


def test_traditional_chinese_takes_its_own_variants_and_stays_as_it_is():
    page = "镇上卖-{zh-tw:滑鼠;zh-cn:鼠标}-和“灯”。台上的皇后在這裡說「好」。"
    expected = ["鎮上賣滑鼠和「燈」。", "台上的皇后在這裡說「好」。"]
    assert read_wikitext(page, "zh", traditional=True)[0] == expected
    assert [is_traditional([text]) for text in ("霧鎮", "雾镇", "山水 a")] == [True, False, None]


@pytest.mark.parametrize(
    ("markup", "shown"),
    [
        ("10{{sup|6}}", "10⁶"),
        ("10{{sup|-3}}", "10⁻³"),
        ("10<SUP class=a>&minus;''3''</SUP>", "10⁻³"),
        ("{{nowrap|10<sup>{{small|3}}</sup>}}", "10³"),
        ("101<sub>2</sub>", "101₂"),
        ("H<sub>2</sub>O", "H2O"),
        ("21<sup>st</sup>", "21st"),
        ("2{{frac|1|2}}", "2 1/2"),
        ("{{frac|3|1|4}}", "3 1/4"),
        ("1<!-- a -->000<ref>a</ref>{{efn|a}}", "1000"),
        ("{{convert|6|ft|2.5|in|m|1}}", "6 ft 2.5 in"),
        ("{{convert|6|km|mi|1}}", "6 km"),
        ("{{circa|1900|1910}}", "c. 1900 – c. 1910"),
        ("10<sup>4.5</sup>", None),
        ("2{{sup|n}}", None),
        ("10<sup>3", None),
        ("2<sup>2<sup>2</sup></sup>", None),
        ("{{sfrac|1+x|2}}", None),
        ("{{chem|SO|4|2-}}", None),
        ("0.<span style='text-decoration:overline'>3</span>", None),
        ("<span style='display:none'>9</span> 5", None),
        ("<s>10</s> 12", None),
        ("10<br>000", None),
    ],
)
def test_a_number_keeps_its_value_or_its_sentence_is_dropped(markup, shown):
    expected = [f"It is {shown} in all."] if shown else []
    assert read_wikitext(f"It is {markup} in all.", "en")[0] == expected


VANISHING = ["<ref>a</ref>", "<ref name=a/>", "{{efn|a}}", "[[File:a.png|thumb]]", "[//a.org]"]
WRAPPING = ["{{small|%s}}", "<span>%s</span>", "{{sup|%s}}", "<sub>%s</sub>", "<math>%s</math>"]


@seeded
@given(
    st.lists(st.sampled_from(VANISHING), max_size=3),
    st.lists(st.sampled_from(["%s", *WRAPPING]), min_size=2, max_size=2),
    st.sampled_from([("en", "It is %s in all."), ("ja", "数は%sである。")]),
)
def test_markup_never_runs_digits_together(between, wrappers, frame):
    markup = wrappers[0] % "12" + "".join(between) + wrappers[1] % "34"
    sentences, _ = read_wikitext(frame[1] % markup, frame[0])
    assert ("1234" in "".join(sentences)) == (markup == "1234")


def test_numbers_in_other_editions_and_formats():
    assert read_wikitext("Es sind {{formatnum:1.234}} Meter.", "de")[0] == []
    assert read_wikitext("Il vint le 2<sup>e</sup> jour.", "fr")[0] == ["Il vint le 2e jour."]
    assert read_rendered("数は10[1]5である。数は10（）5である。", "ja")[0] == []


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["3. Mai heißt der Platz am See.", "Er nannte ihn „Ort der Ruhe“."]),
        ("ka", ["ქალაქი ტბის პირას დგას.", "იქ ერთი ხიდი არის."]),
        ("th", ["เมืองนี้ตั้งอยู่ริมทะเลสาบ สร้างเมื่อ พ.ศ. 2500"]),
        ("yue", ["呢個鎮好細。", "佢有一條橋。"]),
    ],
)
def test_prose_of_other_editions(language, sentences):
    assert read_wikitext(" ".join(sentences), language)[0] == sentences


@pytest.mark.parametrize(
    "section",
    [
        "== Einzelnachweise ==\nDas Buch steht hier.",
        "== Notes et références ==\n=== A ===\nLe livre est ici.",
        "== Xyz ==\n<references/>\nThe book is here.",
        "== Xyz ==\n* [https://example.org The site of the town.]\n* Maps of the town.",
        "== Xyz ==\n[https://example.org The site of the town.]",
        "== Xyz ==\n* Ann Mist: ''The Town by the Lake.'' Fog Press, Mistville 1998, S. 3–5.",
        "== Xyz ==\n* Mist, A. (1998). The Town by the Lake. Fog Press of Mistville.",
        "== Xyz ==\n* [[Rain]]\n* [[Fog]] – A cloud near the ground.",
    ],
)
def test_reference_and_link_sections_are_left_out_in_any_edition(section):
    page = f"The town is small.\n{section}\n== Later ==\n* 1998: The bridge was opened."
    assert read_wikitext(page, "sw")[0] == ["The town is small.", "1998: The bridge was opened."]


def test_rendered_text_ends_at_its_citations_under_any_heading():
    text = "The town is small.\nXyz\nAnn Mist: The Old Town. Fog Press, 1998.\nA site of the town."
    assert read_rendered(text, "sw")[0] == ["The town is small."]


MARKUP_PIECES = "{{ }} [[ ]] | = '' <ref> </ref> <!-- --> -{ }- {| |} （ ） lang convert".split()  # noqa: SIM905
PROSE_PIECES = ["霧の町だ", "。", "The fog is", ". ", "\n", "&#10;", "&#xD800;", "\u2028"]


@seeded
@given(
    st.lists(st.sampled_from(MARKUP_PIECES + 3 * PROSE_PIECES), max_size=40),
    st.sampled_from(["ja", "zh", "en"]),
    st.sampled_from([read_wikitext, read_rendered]),
)
def test_any_markup_gives_clean_single_lines(pieces, language, read):
    for sentence in read("".join(pieces), language)[0]:
        assert sentence.encode().decode().splitlines() == [sentence.strip()]
        assert not any(mark in sentence for mark in ["{", "}", "[[", "]]", "<ref", "（）", "\0"])


@seeded
@given(st.lists(st.sampled_from(["{{lang|x|%s}}", "{{small|%s}}", "<b>%s</b>"]), max_size=8))
def test_words_survive_any_nesting_of_inline_templates(wrappers):
    word = "[[霧|濃霧]]"
    for wrapper in wrappers:
        word = wrapper % word
    assert read_wikitext(f"朝は{word}が出る。", "ja")[0] == ["朝は濃霧が出る。"]
