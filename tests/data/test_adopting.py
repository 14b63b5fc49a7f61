"""Any SentencePiece model becomes lossless, and trimming changes no kept sentence."""

import pytest
from hypothesis import given, strategies
from sentencepiece_support import train_spm
from support import read_pairs

from dstrain.base.errors import UserError
from dstrain.corpus.lines import as_one_line
from dstrain.data.adopting import adopt, adopt_vocabulary
from dstrain.data.pieces import PieceTable
from dstrain.data.sentencepiece import SentencePieceTokenizer

KINDS = [
    {"model_type": "unigram"},
    {"model_type": "bpe", "add_dummy_prefix": False, "self_test_sample_size": 5},
    {"model_type": "char", "bos_id": -1, "eos_id": -1, "user_defined_symbols": ["<mask>"]},
    {"model_type": "bpe", "byte_fallback": True, "pad_id": 3, "pad_piece": "[PAD]"},
]


@pytest.fixture(scope="module")
def lines(text):
    return [line for pair in read_pairs(text / "test") for line in pair]


@pytest.fixture(scope="module", params=KINDS)
def model(request, lines):
    return train_spm(lines, vocab_size=600, **request.param)


@pytest.fixture(scope="module")
def adopted(model):
    return adopt_vocabulary(model, ["鬱鬱 鑑"], ["<bt>"])


def spelt(vocabulary, lines):
    return list(map(vocabulary.pieces, vocabulary.encode(lines).to_lists()))


@given(strategies.text() | strategies.text(" ▁　，ａ\t<bt>/s的"))
def test_any_line_comes_back(adopted, line):
    line = as_one_line(line)
    assert adopted.decode(adopted.encode([line]).to_lists()) == [line]


def test_old_ids_stay_and_the_file_alone_has_the_special_ones(model, adopted):
    old = [piece.text for piece in PieceTable.parse(model).pieces]
    assert adopted.pieces(range(len(old))) == old
    special = SentencePieceTokenizer(adopted.model).special
    assert adopted.pieces(special[1:]) in (
        ["<unk>", start, "</s>", "<mask>"] for start in ("<s>", "</s>")
    )
    assert len({special.pad, special.unknown, special.end, special.mask}) == 4
    assert not set(special) & set(adopted.encode(adopted.pieces(special)).tokens.tolist())


def test_reserved_symbols_and_frequent_characters_get_pieces(model, adopted):
    assert spelt(adopted, ["<bt>鬱鑑"])[0][-5:] == ["<bt>", "鬱", "<0xE9>", "<0x91>", "<0x91>"]
    assert spelt(adopt_vocabulary(model), ["？"])[0][-1] == "？"


def test_trimming_keeps_the_pieces_of_its_lines(model, lines):
    whole = adopt_vocabulary(model, lines[:3])
    trimmed = adopt(PieceTable.parse(model), iter(lines[:3]), trims=True).tokenizer
    assert len(trimmed) % 64 == 0
    assert len(trimmed) < len(whole)
    assert spelt(trimmed, lines[:3]) == spelt(whole, lines[:3])
    assert trimmed.decode(trimmed.encode(lines).to_lists()) == lines


def test_what_cannot_be_adopted_is_refused(lines):
    model = train_spm(lines)
    for content in (b"", b"plain text\n", model[:2000], model[:-9]):
        with pytest.raises(UserError, match="not a SentencePiece model"):
            adopt_vocabulary(content)
    for options in ({"model_type": "word"}, {"treat_whitespace_as_suffix": True}):
        with pytest.raises(UserError, match="text would not survive"):
            adopt_vocabulary(train_spm(lines, **options))
    with pytest.raises(UserError, match="</s> has a role of its own"):
        adopt_vocabulary(model, reserved=["</s>"])
