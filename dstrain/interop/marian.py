"""Marian (OPUS-MT): two SentencePiece models, one direction, and perhaps a tag for the target."""

from dataclasses import replace
from typing import Any

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.base.languages import Direction, base_language
from dstrain.base.messages import log
from dstrain.data.pieces import Kind, Piece, SpecialPieces
from dstrain.interop import layouts
from dstrain.interop.foreign_vocabularies import (
    ID_MAP,
    MARIAN_TAG,
    TARGET_ID_MAP,
    TOKENIZER_CONFIG,
    ForeignVocabulary,
    mapped_vocabulary,
)
from dstrain.interop.hub import Repository
from dstrain.interop.languages import by_own_code, known_languages, own_code
from dstrain.interop.public_model import PublicModel, read_settings


def describe_marian(repository: Repository, src: str | None, tgt: str | None) -> PublicModel:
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
    src = _language(repository, "--src", src, stated.get("source_lang"))
    if not (targets and tgt):
        tgt = _language(repository, "--tgt", tgt, stated.get("target_lang"))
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
        log.info("Each source will begin with %s.", tag)
        source = source.with_tags([tag])._replace(rows=source.rows | {start: source.rows[tag]})
    settings = read_settings(
        repository,
        layouts.BART_SHAPE,
        norm_position="post",
        positions="sinusoidal",
        output_bias=True,
        source_start_token=bool(targets),
        init="xavier",
    )
    return PublicModel(layouts.BART, settings, [source, target], [src, tgt], [Direction(src, tgt)])


def _language(repository: Repository, flag: str, given: str | None, stated: Any) -> str | None:
    """A group of languages, such as `roa` or `fr+es`, leaves the choice to the user."""
    if not isinstance(stated, str) or not known_languages([stated]):
        return given
    if given and base_language(given) != base_language(stated):
        raise UserError(
            f"{repository.name} was trained for {flag} {own_code(stated)}, not {given}."
        )
    return given or own_code(stated)


def _specials_first(vocabulary: ForeignVocabulary, special: SpecialPieces) -> ForeignVocabulary:
    """Two vocabularies of one model must agree on these ids."""
    first = [Piece(text, kind=Kind.CONTROL) for text in dict.fromkeys(special)]
    rest = [piece for piece in vocabulary.table.pieces if piece.text not in special]
    return vocabulary._replace(
        table=replace(vocabulary.table, pieces=first + rest, special=special)
    )
