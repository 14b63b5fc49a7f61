"""The families of public models that dstrain imports: their settings, languages and pieces."""

from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.languages import check_language
from dstrain.data.pieces import SpecialPieces
from dstrain.interop import layouts
from dstrain.interop.foreign_vocabularies import (
    FAST_TOKENIZER,
    ID_MAP,
    NLLB_TAG,
    SPM,
    TOKENIZER_CONFIG,
    fairseq_vocabulary,
    mapped_vocabulary,
)
from dstrain.interop.hub import CONFIG, Repository, require_extra
from dstrain.interop.languages import by_own_code, known_languages
from dstrain.interop.marian import describe_marian
from dstrain.interop.public_model import PublicModel, read_settings


def describe(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    for language in (src, tgt):
        if language is not None:
            check_language(language)
    readers = {
        "xlm-roberta": _encoder,
        "bert": _encoder,
        "marian": describe_marian,
        "m2m_100": _m2m,
    }
    kind = repository.config.get("model_type")
    if kind is None:
        raise UserError(
            f"{repository.name} is not in transformers' format: its {CONFIG} has no model_type."
        )
    if str(kind) not in readers:
        raise UserError(
            f"{repository.name} is a {kind} model. dstrain imports XLM-R, BERT with XLM-R's "
            "tokeniser, Marian (OPUS-MT), M2M-100 and NLLB."
        )
    return readers[kind](repository, src, tgt)


def _require(repository: Repository, **usual: Any) -> None:
    for key, value in usual.items():
        if (found := repository.config.get(key, value)) != value:
            raise UserError(f"{repository.name} has {key}={found}, and dstrain needs {value}.")


def _encoder(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    _require(repository, position_embedding_type="absolute", is_decoder=False)
    settings = read_settings(
        repository,
        layouts.BERT_SHAPE,
        decoder_layers=0,
        norm_position="post",
        positions="learned",
        embedding_norm=True,
        scale_embeddings=False,
        source_start_token=True,
        lm_head=True,
        output_bias=True,
        init="bert",
    )
    vocabulary = fairseq_vocabulary(repository, SpecialPieces())
    named = known_languages(repository.listed("language") + repository.listed("language_bcp47"))
    languages = list(dict.fromkeys([*named, *filter(None, (src, tgt))]))
    if not languages:
        raise UserError(
            f"{repository.name} has no model card that names its languages. "
            "Name those that you will use with --src and --tgt."
        )
    if repository.config["model_type"] == "bert":
        return PublicModel(layouts.BERT, settings, [vocabulary], languages, [])
    # RoBERTa counts positions from the one after its padding id.
    first = repository.config.get("pad_token_id", 1) + 1
    settings = settings.model_copy(update={"max_positions": settings.max_positions - first})
    return PublicModel(layouts.XLM_ROBERTA, settings, [vocabulary], languages, [], {}, first)


def _m2m(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    if src or tgt:
        raise UserError(
            f"{repository.name} keeps all of its languages. Give --src and --tgt to "
            "`dstrain translate`, not here."
        )
    _require(repository, pad_token_id=1, eos_token_id=2, decoder_start_token_id=2)
    settings = read_settings(repository, layouts.BART_SHAPE, positions="fairseq", init="xavier")
    special, stated = SpecialPieces(start="</s>"), repository.json(TOKENIZER_CONFIG)
    if "nllb" in str(stated.get("tokenizer_class")).lower():
        repository.path(FAST_TOKENIZER)
        vocabulary = fairseq_vocabulary(repository, special)
        tags = by_own_code(filter(NLLB_TAG.fullmatch, vocabulary.rows))
    else:
        require_extra("transformers", "M2M-100's list of languages")
        from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

        vocabulary = mapped_vocabulary(repository, SPM, ID_MAP, special)
        codes = FAIRSEQ_LANGUAGE_CODES.get(stated.get("language_codes", "m2m100"), [])
        tags = {code: f"__{code}__" for code in codes}
        # Their rows follow those that the JSON file names.
        after = {tag: row for row, tag in enumerate(tags.values(), len(vocabulary.rows))}
        vocabulary = vocabulary._replace(rows=vocabulary.rows | after)
    if not tags:
        raise UserError(f"The tokeniser of {repository.name} has no tokens for languages.")
    vocabularies = [vocabulary.with_tags(list(tags.values()))]
    return PublicModel(layouts.BART, settings, vocabularies, list(tags), None, tags)
