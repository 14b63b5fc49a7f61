"""The table of languages, and the checks on text."""

import pytest

from dstrain.base.errors import UserError
from dstrain.base.languages import find_language
from dstrain.corpus.checks import check_text, checked_pairs, in_wrong_script

SENTENCES = {
    "en": "The cat is asleep on the chair.",
    "ja": "猫は椅子の上で寝ています。",
    "zh": "这只猫在椅子上睡觉。",
    "ko": "고양이가 의자에서 자고 있다.",
    "ru": "Кошка спит на стуле.",
    "el": "Κοιμάται η γάτα;",
    "hy": "Կատուն քնած է։",
    "hi": "बिल्ली कुर्सी पर सो रही है।",
    "ur": "بلی کرسی پر سو رہی ہے۔",
    "am": "ድመቷ ተኝታለች።",
    "km": "ឆ្មាកំពុងដេក។",
    "my": "ကြောင် အိပ်နေတယ်။",
}


@pytest.mark.parametrize(
    ("codes", "code", "tokenizer"),
    [
        ("ja jpn JA_jp jpn_Jpan jp", "ja", "ja-mecab"),
        ("zh zho_Hans zh-TW cmn chi", "zh", "zh"),
        ("yue_Hant zh-yue", "yue", "zh"),
        ("th tha_Thai th-TH", "th", "char"),
        ("khm_Khmr", "km", "char"),
        ("de deu_Latn ger de-CH de_tok", "de", "13a"),
        ("arb_Arab", "ar", "13a"),
        ("ja-Latn", "ja", "13a"),
    ],
)
def test_every_spelling_of_a_code_is_one_language(codes, code, tokenizer):
    languages = map(find_language, codes.split())
    assert {(each.code, each.bleu_tokenizer) for each in languages} == {(code, tokenizer)}


@pytest.mark.parametrize("code", SENTENCES)
def test_text_fits_its_own_language_alone(code):
    sentence = SENTENCES[code]
    assert sentence[-1] in find_language(code).sentence_ends
    for taken in (code, "src", "l1", "de-Latf"):
        check_text([sentence], "file", taken)
        assert in_wrong_script([sentence], taken) == [False]
    for other in SENTENCES.keys() - {code}:
        assert in_wrong_script([sentence], other) == [True]
        with pytest.raises(UserError, match=f"file, line 1: .* contradicts the language {other}"):
            check_text([sentence], "file", other)


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("ja", "東京国立博物館"),
        ("ja", "天気晴朗波高。"),
        ("ja", "Windows Server 2031"),
        ("zh", "他喜欢《ねこのおんがえし》。"),
        ("zh", "请调用 os.path.join() 和 os.path.split()。"),
        ("en", "The word ありがとう means thanks."),
        ("sr", "Mačka spava na stolici."),
        ("sr", "Мачка спава на столици."),
        ("ru", "42"),
    ],
)
def test_names_terms_and_second_scripts_are_kept(code, line):
    assert in_wrong_script([line], code) == [False]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("The kit@@ ten sleeps.", "@@"),
        ("▁The ▁kit ten ▁sleeps .", "SentencePiece"),
        ("The kit ##ten sleeps.", "WordPiece"),
        ("It&apos;s asleep.", "html.unescape"),
        ("It &#39;s asleep.", "html.unescape"),
        ("1\t-0.250000\tIt sleeps.", "--nbest"),
        ("0 ||| It sleeps. ||| F0= -1 ||| -1", "n-best"),
    ],
)
def test_encoded_text_is_refused_but_a_mention_is_not(line, message):
    with pytest.raises(UserError, match=f"file, line 2: .*{message}"):
        check_text(["Yes.", line, "No.", line, "Well."], "file")
    check_text([line, line, *[SENTENCES["en"]] * 200], "file")


def test_entities_beside_their_characters_are_text():
    check_text(["Write &lt; for < here.", "In a < b, write &lt; too.", "Then 1 < 2."], "file")


def test_the_whole_file_is_judged_and_not_its_start():
    def check(pairs):
        return list(checked_pairs(enumerate(pairs, 1), ("a.zh", "a.ja"), ("zh", "ja")))

    right = SENTENCES["zh"], SENTENCES["ja"]
    assert len(check([right[::-1]] * 5000 + [right] * 15_000)) == 20_000
    with pytest.raises(UserError, match=r"a\.zh and a\.ja: the sides are swapped"):
        check([right] * 4000 + [right[::-1]] * 16_000)
