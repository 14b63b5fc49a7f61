"""`dstrain vocab`. Its folder is a prepared corpus without splits."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.messages import log
from dstrain.commands.preparation import folder as corpus_folder
from dstrain.commands.preparation.inputs import find_inputs
from dstrain.commands.preparation.text import CorpusText
from dstrain.commands.preparation.vocabularies import Learning, samples_of, write_vocabularies
from dstrain.data.adopting import adopt_vocabulary
from dstrain.data.manifest import Manifest
from dstrain.data.symbols import BACK_TRANSLATION_TAG, checked_symbols
from dstrain.data.tokenizer import Tokenizer

# A short text is repeated to weigh as much as the longest, but not until it is learnt by heart.
_MOST_REPEATS = 10
_LINES_TO_MEASURE = 2000


def vocab(
    texts: Mapping[str, Paths],
    *,
    out: str | Path,
    vocab_size: int | None = None,
    vocab_type: str | None = None,
    reserve: str | Sequence[str] | None = None,
    spm: str | Path | None = None,
    overwrite: bool = False,
) -> Path:
    """Learn one vocabulary for the languages of `texts`, or give them the pieces of `spm`."""
    if not texts or not all(map(as_list, texts.values())):
        raise UserError("Give text in each language: LANG=PATH.")
    inputs = find_inputs(None, None, {}, None, None, None, texts)
    if spm and (vocab_size is not None or vocab_type):
        raise UserError("--spm takes its pieces as they are. Remove --vocab-size and --vocab-type.")
    reserved = checked_symbols([*checked_symbols(reserve), BACK_TRANSLATION_TAG])
    learning = Learning(vocab_size, vocab_type or "bpe", reserved)
    adopted = _adopted(Path(spm), reserved) if spm else None
    settings = {
        "vocab_size": vocab_size,
        "vocab_type": learning.algorithm,
        "reserve": reserved,
        "spm": adopted and adopted.fingerprint,
    }
    fingerprint = inputs.fingerprint(settings)

    folder = Path(out)
    if corpus_folder.is_up_to_date(folder, fingerprint, overwrite):
        log.info("%s is up to date.", folder)
        return folder
    with corpus_folder.claimed(folder, [*inputs.files, *map(Path, as_list(spm))]) as staging:
        text = CorpusText(staging / "text", seed=1)
        for language, paths in inputs.mono.items():
            text.read_whole(language, paths)
        samples = samples_of(text, inputs.languages)
        vocabulary = adopted or learning.learn(text, inputs.languages, _evened(samples))
        for language, sample in zip(inputs.languages, samples, strict=True):
            lines = sample[:_LINES_TO_MEASURE]
            pieces = len(vocabulary.encode(lines).tokens)
            log.info("%s: %.2f characters a piece", language, _characters(lines) / max(1, pieces))
        manifest = Manifest(
            input_fingerprint=fingerprint,
            languages=inputs.languages,
            vocabularies=write_vocabularies(staging, dict.fromkeys(inputs.languages, vocabulary)),
            splits={},
            settings=settings,
            counts={split: dict(counts) for split, counts in text.counts.items()},
            conventions={},
        )
        corpus_folder.publish(staging, folder, manifest)
    return folder


def _adopted(path: Path, reserved: Sequence[str]) -> Tokenizer:
    try:
        return adopt_vocabulary(path.read_bytes(), reserved=reserved)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _characters(lines: Sequence[str]) -> int:
    return sum(map(len, lines))


def _evened(samples: Sequence[list[str]]) -> list[list[str]]:
    most = max(map(_characters, samples))
    return [
        lines * min(_MOST_REPEATS, round(most / max(1, _characters(lines)))) for lines in samples
    ]
