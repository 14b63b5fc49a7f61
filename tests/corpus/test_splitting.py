"""Sentence ends, and translating a line by its sentences. All text here is invented."""

import time
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_pairs

import dstrain
from dstrain.corpus.normalising import composed, composed_lines
from dstrain.corpus.splitting import split_sentences
from dstrain.decoding.splitting import best_joins


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("ja", "「行く。」と言った。|本当か？|はい。|町（霧だ。雨も）は3.5倍だ。"),
        ("ja", "「閉じない文だ。|次の文だ。|終わらない文"),
        ("ja", "幅は１．５だ．|キリ!の歌だ．|バス？|違う.| 船だ."),
        ("ja", "「行く。|待て。」|彼は言った。|（雨だ。）|船は「出ない。」らしい。"),
        ("en", '"Go home.| It is late."| She left.'),
        ("jpn_Jpan", "霧 は ３ ． ５ 倍 だ 。| 本当 ？| もう 「 行 く 。 」 と 言 え ！ ！"),
        ("zh", '他说：“雾大。船停了。”|大家回家！|她写"好。行"二字。'),
        ("zh", "用 ? 表示 a.b 的值。|你用Python？|我不用。"),
        ("en", 'Dr. A. B. Mist paid $3.50 (c. 1900. Or so).| He said "Go. Now."| Why?'),
        ("en", "She left the U.S.| The U.S. Navy, e.g. No. 5, stayed 3 m.| Ships sank."),
        ("en", "It was 85.| Fog came.|  Rain... then snow."),
        ("en", "mr. mist is here .| is he ?| so am i.| we paid 3 . 5 . . . or so ! !"),
        ("en", 'Ann said " go . now . "| then Dr . Mist left .'),
        ("de", "Am 3. Oktober kam der 1. FC.| Es war 1998.| Bauern feierten den 1000. Tag."),
        (
            "de",
            "Im 18./19. Jh. kam z. B. Otto II. Graf bzw. Herr zu Nr. 5.| Er wurde 85.| Dann ja.",
        ),
        ("de", "Er rief „Halt. Nein.“| Sie rief »Ja«.| Er rief »Gut«."),
        ("cs", "Bylo to 3. 10. 1998.| Pak přišel prof. Mlha."),
        ("tr", "Köprü 2. Dünya Savaşı'nda yıkıldı.| Sonra yapıldı."),
        ("fr", "M. Brume dit : « Non. Pars. »| Quoi ? dit-elle."),
        ("ru", "Он жил на ул. Мира в г. Туман.| Потом уехал."),
        ("el", "Πού είναι;| Εδώ."),
        ("hi", "शहर छोटा है।| पुल नया है।|नदी है।"),
        ("ko", "네.| 마을은 작다."),
        ("am", "ከተማው ትንሽ ነው።|ድልድይ አለ።"),
    ],
)
def test_sentence_ends(language, text):
    assert split_sentences(text.replace("|", ""), language) == text.split("|")


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(
    st.text('霧あAa1 \t。！？．.?।「」（）“”„«»"', max_size=60),
    st.sampled_from(["ja", "zh", "en", "de", "th", "src"]),
)
def test_splitting_loses_no_character(text, language):
    assert "".join(split_sentences(text, language)) == text


@pytest.mark.parametrize("unit", ["(", "「。", '" ', ". ", "A. ", "«", "あ 。 "])
def test_time_is_linear(unit):
    start = time.process_time()
    for language in ("ja", "en"):
        split_sentences(unit * 20_000, language)
    assert time.process_time() - start < 3


@pytest.mark.parametrize(
    ("language", "texts", "line"),
    [
        ("en", ["It is.", "", "So."], "It is. So."),
        ("ja", ["a b c の値だ。", "d e だ。"], "a b c の値だ。d e だ。"),
        ("ja", ["霧 だ 。", "はい 。"], "霧 だ 。 はい 。"),
        ("zh", ["用 Fog", "Mist 吧。"], "用 Fog Mist 吧。"),
        ("th", ["เมือง", "สะพาน"], "เมือง สะพาน"),
    ],
)
def test_translations_join_as_the_target_language_does(language, texts, line):
    assert best_joins([[(text, -1.0)] for text in texts], language) == [(line, -1.0)]


def test_a_line_has_the_best_combinations_of_its_sentences():
    parts = [[("A", -1.0), ("a", -9.0)], [("B", -1.0), ("b", -2.0), ("β", -3.0)]]
    assert best_joins(parts, "en") == [("A B", -1.0), ("A b", -1.5), ("A β", -2.0)]


def test_composing_keeps_full_width_forms():
    assert composed(unicodedata.normalize("NFD", "ＡガｶÉ")) == "ＡガｶÉ"


def test_composing_keeps_signs_and_the_variants_of_ideographs():
    assert composed("\ufa19か\u3099 3\u212b \U0002f800") == "\ufa19が 3\u212b \U0002f800"


@pytest.mark.parametrize(
    ("others", "expected"),
    [(["本"] * 999, "が"), (["ぎ"] * 20, "が"), (["ぎ"] * 999, "か\u3099")],
    ids=["decomposed", "mixed", "stray"],
)
def test_a_corpus_is_composed_but_for_stray_lines(others, expected):
    assert composed_lines([*others, "か\u3099"]) == [*others, expected]


@pytest.mark.slow
def test_a_line_is_translated_by_its_sentences_unless_whole(trained, text, tmp_path):
    translator = dstrain.Translator.load(trained)
    sources = [source for source, _ in read_pairs(text / "test")][:4]
    line, expected = "".join(sources), "".join(translator.translate(sources))
    assert translator.translate([line]) == [expected]
    assert translator.translate(["\xa0".join(sources)]) == [expected]
    found = translator.nbest([line], 3)[0]
    assert found[0].text == expected and len({text for text, _ in found}) == 3
    (tmp_path / "in").write_text(line, "utf-8")
    dstrain.translate(trained, input=tmp_path / "in", output=tmp_path / "out", whole_lines=True)
    assert (tmp_path / "out").read_text("utf-8").strip() not in ("", expected)
    assert translator.score(["é书"], ["ガ"]) == translator.score(["e\u0301书"], ["カ\u3099"])
