"""The families of public models that dstrain imports: their settings, languages and pieces."""

from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.base.languages import Direction, check_language
from dstrain.config.model import ModelSettings
from dstrain.data.pieces import Kind, Piece, SpecialPieces
from dstrain.interop import layouts
from dstrain.interop.foreign_vocabularies import (
    FAST_TOKENIZER,
    ID_MAP,
    MARIAN_TAG,
    NLLB_TAG,
    SPM,
    TARGET_ID_MAP,
    TOKENIZER_CONFIG,
    ForeignVocabulary,
    fairseq_vocabulary,
    mapped_vocabulary,
)
from dstrain.interop.hub import CONFIG, Repository, require_extra
from dstrain.interop.languages import by_own_code, known_languages, own_code


@dataclass(frozen=True)
class PublicModel:
    """All but the weights. There is one vocabulary, or a source's and a target's."""

    layout: layouts.Layout
    settings: ModelSettings
    vocabularies: list[ForeignVocabulary]
    languages: list[str]
    directions: list[Direction] | None
    language_tags: dict[str, str] = field(default_factory=dict)
    # The row of its position table that a first token has.
    first_position: int = 0


def describe(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    for language in (src, tgt):
        if language is not None:
            check_language(language)
    readers = {"xlm-roberta": _encoder, "bert": _encoder, "marian": _marian, "m2m_100": _m2m}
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


def _settings(repository: Repository, shape: layouts.Names, **fixed: Any) -> ModelSettings:
    config, values = repository.config, {}
    for ours, keys in shape.items():
        if missing := [key for key in keys if key not in config]:
            raise UserError(f"{CONFIG} of {repository.name} lacks {missing[0]}.")
        values[ours] = config[keys[0]]
        if any(config[key] != values[ours] for key in keys):
            raise UserError(
                f"{repository.name} differs in {' and '.join(keys)}. dstrain needs them equal."
            )
    if values["activation"] == "swish":
        values["activation"] = "silu"
    try:
        return ModelSettings(**values, **fixed, bias=True)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = shape[str(problem["loc"][0])] if problem["loc"] else ()
        what = f"{keys[0]}={problem['input']}" if keys else "a shape"
        raise UserError(
            f"{repository.name} has {what}, which dstrain lacks. {problem['msg']}."
        ) from None


def _require(repository: Repository, **usual: Any) -> None:
    for key, value in usual.items():
        if (found := repository.config.get(key, value)) != value:
            raise UserError(f"{repository.name} has {key}={found}, and dstrain needs {value}.")


def _encoder(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    _require(repository, position_embedding_type="absolute", is_decoder=False)
    settings = _settings(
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


def _marian(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    stated = repository.json(TOKENIZER_CONFIG, is_optional=True)
    target_map = TARGET_ID_MAP if stated.get("separate_vocabs") else ID_MAP
    source = mapped_vocabulary(repository, "source.spm", ID_MAP, SpecialPieces())
    target = mapped_vocabulary(repository, "target.spm", target_map, SpecialPieces())
    # OPUS-MT starts decoding from the padding id, and our own exports from the end id.
    texts = {row: text for text, row in target.rows.items()}
    start = texts.get(repository.config.get("decoder_start_token_id", -1))
    if start not in SpecialPieces():
        raise UserError(f"{repository.name} has no special piece as its decoder_start_token_id.")

    names = [match[1] for match in map(MARIAN_TAG.fullmatch, source.rows) if match]
    targets = by_own_code(names) | dict(zip(names, names, strict=True))
    src = src or _stated_language(stated.get("source_lang"))
    tgt = tgt or _stated_language(stated.get("target_lang"))
    if not src or not tgt or src == tgt:
        raise UserError(
            f"{repository.name} does not name one source and one other target language. "
            "Give --src and --tgt."
        )
    if targets and tgt not in targets:
        hint = nearest_name_hint(tgt, by_own_code(names))
        raise UserError(f"{repository.name} cannot translate into {tgt}. Check --tgt. {hint}")

    special = SpecialPieces(start=start)
    source, target = _specials_first(source, special), _specials_first(target, special)
    if source.table != target.table or targets:
        # The source gets a table of its own, which has no use for the target's pieces.
        pieces = [piece for piece in source.table.pieces if piece.kind != Kind.UNUSED]
        source = source._replace(table=replace(source.table, pieces=pieces))
    if targets:
        # The tag that chooses the target begins every source, which is what a start token does.
        tag = f">>{targets[tgt]}<<"
        source = source.with_tags([tag])._replace(rows=source.rows | {start: source.rows[tag]})
    settings = _settings(
        repository,
        layouts.BART_SHAPE,
        norm_position="post",
        positions="sinusoidal",
        output_bias=True,
        source_start_token=bool(targets),
        init="xavier",
    )
    return PublicModel(layouts.BART, settings, [source, target], [src, tgt], [Direction(src, tgt)])


def _stated_language(name: Any) -> str | None:
    """Groups of languages, such as `roa` or `fr+es`, are not one."""
    return own_code(name) if isinstance(name, str) and known_languages([name]) else None


def _specials_first(vocabulary: ForeignVocabulary, special: SpecialPieces) -> ForeignVocabulary:
    """Two vocabularies of one model must agree on these ids."""
    first = [Piece(text, kind=Kind.CONTROL) for text in dict.fromkeys(special)]
    rest = [piece for piece in vocabulary.table.pieces if piece.text not in special]
    return vocabulary._replace(
        table=replace(vocabulary.table, pieces=first + rest, special=special)
    )


def _m2m(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
    if src or tgt:
        raise UserError(
            f"{repository.name} keeps all of its languages. Give --src and --tgt to "
            "`dstrain translate`, not here."
        )
    _require(repository, pad_token_id=1, eos_token_id=2, decoder_start_token_id=2)
    settings = _settings(repository, layouts.BART_SHAPE, positions="fairseq", init="xavier")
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
