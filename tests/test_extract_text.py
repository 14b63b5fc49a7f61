"""From the text of one page to its sentences. All text here is invented."""

from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstrain.corpus.mono.batches import Batch, Format
from dstrain.corpus.mono.chinese import resolve_converter_markup, to_simplified
from dstrain.corpus.splitting import split_sentences
from dstrain.corpus.mono.worker import sentences_of_batch

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def read_wikitext(text, language):
    page = f"<page><ns>0</ns><revision><text>{escape(text)}</text></revision></page>"
    return sentences_of_batch(Batch(Path("dump.xml"), Format.XML, language, [page.encode()]))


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
    assert resolve_converter_markup(markup) == shown


def test_conversion_knows_phrases_and_leaves_simplified_text():
    assert to_simplified("乾隆看著乾燥的著名小鎮") == "乾隆看着干燥的著名小镇"
    assert to_simplified("这么显著，某某著一书") == "这么显著，某某著一书"


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("ja", ["「行く。」と言った。", "本当か？", "町（霧だ。雨も）は3.5倍だ。"]),
        ("ja", ["「閉じない文だ。", "次の文だ。"]),
        ("ja", ["幅は１．５だ．", "キリ!の歌だ．"]),
        ("zh", ["他说：“雾大。船停了。”", "大家回家！", '她写"好。行"二字。']),
        ("en", ["Dr. A. B. Mist paid $3.50 (c. 1900. Or so).", 'He said "Go. Now."', "Why?"]),
        ("en", ["She left the U.S.", "The U.S. Navy, e.g. No. 5, stayed."]),
    ],
)
def test_splitting(language, sentences):
    paragraph = (" " if language == "en" else "").join(sentences)
    assert [each.strip() for each in split_sentences(paragraph, language)] == sentences


@seeded
@given(st.text('霧あA1 。！．.「」（）“”"', max_size=60), st.sampled_from(["ja", "zh", "en"]))
def test_splitting_neither_loses_nor_reorders_text(text, language):
    joined = "".join(split_sentences(text, language))
    assert text.replace(" ", "").startswith(joined.replace(" ", ""))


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
