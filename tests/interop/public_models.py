"""Small models of each public family, saved by transformers with the files that the hub has."""

import json

import sentencepiece
import torch
import transformers as hf
from sentencepiece_support import train_spm
from support import randomised, tiny_task
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from dstrain.data.sentences import Sentences
from dstrain.decoding.common import has_source_start
from dstrain.model.inputs import as_packed, paired
from dstrain.runs.records import Provenance

BART_SHAPE = {"d_model": 32, "max_position_embeddings": 128, "scale_embedding": True} | {
    f"{stack}_{key}": value
    for stack in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()
}
BERT_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 130,
}
FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
CARD = "---\nlanguage: [multilingual, zh, ja, no]\nlanguage_bcp47: zh-tw\nlicense: mit\n---\n"


def _write_spm(path, lines, algorithm):
    """Returns its ordinary pieces."""
    path.write_bytes(train_spm(lines, model_type=algorithm))
    processor = sentencepiece.SentencePieceProcessor(str(path))
    return [processor.id_to_piece(index) for index in range(3, len(processor))]


def _write_ids(path, pieces):
    ids = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    path.write_text(json.dumps(ids))
    return ids


def _save(model, folder):
    frozen = {
        name: each.clone() for name, each in model.named_parameters() if not each.requires_grad
    }
    randomised(model)
    for name, weight in model.named_parameters():
        # With large biases, or large rows in a tied table, the source would hardly matter.
        weight.data *= 0.1 if name.endswith("bias") else 2 if "_proj" in name else 1
    model.load_state_dict(frozen, strict=False)
    model.save_pretrained(folder)


def marian(folder, sides, tags=()):
    source, target = (
        _write_spm(folder / f"{side}.spm", lines, "unigram")
        for side, lines in zip(("source", "target"), sides, strict=True)
    )
    ids = _write_ids(folder / "vocab.json", ["</s>", "<unk>", *target, *tags, *source, "<pad>"])
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    languages = {"source_lang": "zho", "target_lang": "jpx" if tags else "jpn"}
    hf.MarianTokenizer(*files, **languages).save_pretrained(folder)
    pad = {"pad_token_id": ids["<pad>"], "decoder_start_token_id": ids["<pad>"]}
    config = hf.MarianConfig(vocab_size=len(ids), activation_function="swish", **pad, **BART_SHAPE)
    model = hf.MarianMTModel(config)
    model.final_logits_bias.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    _save(model, folder)


def tagged_marian(folder, sides):
    marian(folder, sides, [">>jpn<<", ">>jpn_Latn<<", ">>ryu<<"])


def m2m(folder, sides):
    pieces = _write_spm(folder / "sentencepiece.bpe.model", sides[0] + sides[1], "bpe")
    # The real file has another order than SentencePiece's too.
    ids = _write_ids(folder / "vocab.json", FAIRSEQ_SPECIALS + sorted(pieces))
    files = (str(folder / name) for name in ("vocab.json", "sentencepiece.bpe.model"))
    tags = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    hf.M2M100Tokenizer(*files, additional_special_tokens=tags).save_pretrained(folder)
    config = hf.M2M100Config(vocab_size=len(ids) + 108, **BART_SHAPE)
    _save(hf.M2M100ForConditionalGeneration(config), folder)


def nllb(folder, sides):
    path = folder / "sentencepiece.bpe.model"
    pieces = FAIRSEQ_SPECIALS + _write_spm(path, sides[0] + sides[1], "bpe")
    ids = {piece: index for index, piece in enumerate(pieces)}
    cuts = ((piece[:cut], piece[cut:]) for piece in pieces[4:] for cut in range(1, len(piece)))
    merges = [halves for halves in cuts if ids.keys() >= set(halves)]
    rules = sentencepiece.sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    charsmap = rules.normalizer_spec.precompiled_charsmap
    tokenizer = hf.NllbTokenizer(ids, merges, _spm_precompiled_charsmap=charsmap)
    tokenizer.save_pretrained(folder)
    config = hf.M2M100Config(vocab_size=len(tokenizer), **BART_SHAPE)
    _save(hf.M2M100ForConditionalGeneration(config), folder)


def xlm_roberta(folder, sides):
    """With only the SentencePiece file, which the real MiniLM does not test."""
    pieces = _write_spm(folder / "sentencepiece.bpe.model", sides[0] + sides[1], "unigram")
    (folder / "README.md").write_text(CARD)
    config = hf.XLMRobertaConfig(vocab_size=len(pieces) + 5, type_vocab_size=1, **BERT_SHAPE)
    _save(hf.XLMRobertaForMaskedLM(config), folder)


def store_random_model(data, folder, recipe, overrides=None):
    task = tiny_task(data, overrides, recipe)
    objective = randomised(task.new_objective())
    task.stored(objective).save(folder, Provenance())
    return folder


def load(folder, **options):
    """The model and its tokeniser. Every weight must come from the file."""
    is_translator = hf.AutoConfig.from_pretrained(folder).is_encoder_decoder
    kind = hf.AutoModelForSeq2SeqLM if is_translator else hf.AutoModelForMaskedLM
    model, problems = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    return model.eval(), hf.AutoTokenizer.from_pretrained(folder, **options)


def source_ids(stored, line, language="zh"):
    model = stored.transformer
    first = model.language_tokens.get(language, model.special.start)
    (ids,) = stored.reader(language).encode([line]).to_lists()
    return [first] * has_source_start(model) + ids + [model.special.end]


def decoder_ids(stored, line, language="ja"):
    model = stored.transformer
    forced = [model.language_tokens[language]] if model.language_tokens else []
    return [model.special.start, *forced, *stored.reader(language).encode([line]).to_lists()[0]]


@torch.no_grad()
def our_logits(stored, source, target=None, direction=("zh", "ja")):
    model = stored.transformer
    left = as_packed(Sentences.from_lists([source]), model.language_id(direction[0]))
    if target is None:
        return model.logits(model.encode(left))
    right = as_packed(Sentences.from_lists([target]), model.language_id(direction[1]))
    left, right = paired(left, right)
    return model.logits(model.decode(right, model.encode(left), left))


@torch.no_grad()
def their_logits(model, source, target=None):
    more = {} if target is None else {"decoder_input_ids": torch.tensor([target])}
    return model(input_ids=torch.tensor([source]), **more).logits[0]


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)
