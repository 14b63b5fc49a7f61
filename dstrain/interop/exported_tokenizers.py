"""The files from which `AutoTokenizer` makes a tokeniser that gives our ids."""

import base64
import re
from pathlib import Path
from typing import Any

from dstrain.base.files import write_json
from dstrain.base.languages import Direction
from dstrain.data.pieces import Kind, PieceTable
from dstrain.data.sentencepiece import SPACE_MARK
from dstrain.interop import foreign_vocabularies as foreign
from dstrain.model.stored import StoredModel

type Json = dict[str, Any]


def write_tokenizer(
    stored: StoredModel, direction: Direction, model_type: str, folder: Path
) -> None:
    """Marian, M2M-100 and NLLB get back the class that their users know."""
    models = [stored.reader(language).model for language in direction]
    source, model = PieceTable.parse(models[0]), stored.transformer
    target = source if models[0] == models[1] else PieceTable.parse(models[1])
    special, has_start = source.special, model.settings.source_start_token
    config: Json = {
        "pad_token": special.pad,
        "unk_token": special.unknown,
        "eos_token": special.end,
        "model_max_length": model.settings.max_positions,
        "clean_up_tokenization_spaces": False,
    }
    controls = [piece.text for piece in source.pieces if piece.kind == Kind.CONTROL]
    # The pieces that begin a source and a target, if any.
    firsts = [special.start if has_start else None, None]
    if model.language_tokens:
        firsts = [source.pieces[model.language_tokens[each]].text for each in direction]

    if model_type == "marian" and (not has_start or foreign.MARIAN_TAG.fullmatch(controls[-1])):
        for side, content in zip(direction._fields, models, strict=True):
            (folder / f"{side}.spm").write_bytes(content)
        write_json(folder / foreign.ID_MAP, source.ids())
        if target is not source:
            write_json(folder / foreign.TARGET_ID_MAP, target.ids())
        config |= {"tokenizer_class": "MarianTokenizer", "separate_vocabs": target is not source}
        config |= {"source_lang": direction.source, "target_lang": direction.target}
    elif model.language_tokens and foreign.M2M_TAG.fullmatch(controls[-1]):
        (folder / foreign.SPM).write_bytes(models[0])
        # The class numbers its own list of languages after the JSON file's pieces.
        tags = list(filter(foreign.M2M_TAG.fullmatch, controls))
        write_json(folder / foreign.ID_MAP, dict(list(source.ids().items())[: -len(tags)]))
        src_lang, tgt_lang = (str(tag).strip("_") for tag in firsts)
        config |= {"tokenizer_class": "M2M100Tokenizer", "src_lang": src_lang, "tgt_lang": tgt_lang}
        config["language_codes"] = "m2m100" if len(tags) == 100 else "wmt21"
        config["extra_special_tokens"] = tags
    else:
        write_json(folder / foreign.FAST_TOKENIZER, _fast_tokenizer(source, firsts[0]), None)
        config |= {"tokenizer_class": "PreTrainedTokenizerFast", "mask_token": special.mask}
        config["model_input_names"] = ["input_ids", "attention_mask"]
        if model.language_tokens and foreign.NLLB_TAG.fullmatch(controls[-1]):
            config |= {"tokenizer_class": "NllbTokenizer", "src_lang": firsts[0]}
            tags = list(filter(foreign.NLLB_TAG.fullmatch, controls))
            config |= {"tgt_lang": firsts[1], "extra_special_tokens": tags}
        elif model.settings.decoder_layers and (target, firsts[1]) != (source, firsts[0]):
            # This class has one vocabulary, and frames every text alike.
            (second := folder / "target").mkdir()
            write_json(second / foreign.FAST_TOKENIZER, _fast_tokenizer(target, firsts[1]), None)
            write_json(second / foreign.TOKENIZER_CONFIG, config)
    write_json(folder / foreign.TOKENIZER_CONFIG, config)


def _fast_tokenizer(table: PieceTable, first: str | None) -> Json:
    """In the format of the tokenizers library."""
    ids, special = table.ids(), table.special
    flags = {"special": True, "normalized": False, "single_word": False, "rstrip": False}
    added = [
        {"id": ids[piece.text], "content": piece.text, "lstrip": piece.text == special.mask} | flags
        for piece in table.pieces
        if piece.kind in (Kind.CONTROL, Kind.UNKNOWN)
    ]
    scheme = "first" if table.adds_first_space else "never"
    splitters: list[Json] = [
        {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme, "split": False}
    ]
    reserved = [piece.text for piece in table.pieces if piece.kind == Kind.RESERVED]
    if reserved:
        pattern = {"Regex": "|".join(map(re.escape, sorted(reserved, key=len, reverse=True)))}
        splitters += [
            {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
        ]
    decoders = [_replace(SPACE_MARK, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders += [{"type": "Strip", "content": " ", "start": int(table.adds_first_space), "stop": 0}]
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": _normalisers(table)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": _model(table, bool(reserved)) | {"byte_fallback": True},
        "post_processor": _framing(ids, first, special.end),
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _normalisers(table: PieceTable) -> list[Json]:
    rules, drops_extra_spaces = table.normaliser
    compiled = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()}
    return [compiled] * bool(rules) + [_replace("^ +| +$| (?= )", "")] * drops_extra_spaces


def _model(table: PieceTable, keeps_whole: bool) -> Json:
    ids, unknown = table.ids(), table.special.unknown
    ordinary = {piece.text: piece.score for piece in table.pieces if piece.kind == Kind.NORMAL}
    if table.algorithm == "unigram":
        lowest = min(ordinary.values())
        scores = [
            [text, score if kind != Kind.UNUSED else lowest] for text, score, kind in table.pieces
        ]
        return {"type": "Unigram", "unk_id": ids[unknown], "vocab": scores}
    # SentencePiece merges any two pieces that make a third, the one of highest score first.
    merges = [
        [text[:cut], text[cut:]]
        for text in sorted(ordinary, key=lambda text: -ordinary[text])
        for cut in range(1, len(text))
        if text[:cut] in ordinary and text[cut:] in ordinary
    ]
    model = {"type": "BPE", "unk_token": unknown, "ignore_merges": keeps_whole}
    return model | {"vocab": ids, "merges": merges}


def _framing(ids: dict[str, int], first: str | None, end: str) -> Json:
    def framed(sequence: str) -> list[Json]:
        before, after = ({"SpecialToken": {"id": text, "type_id": 0}} for text in (first, end))
        return [before] * bool(first) + [{"Sequence": {"id": sequence, "type_id": 0}}, after]

    used = {
        text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in (first, end) if text
    }
    templates = {"single": framed("A"), "pair": framed("A") + framed("B")}
    return {"type": "TemplateProcessing", "special_tokens": used} | templates
