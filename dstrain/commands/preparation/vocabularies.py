"""The vocabulary of each language of a corpus: learnt from a bounded sample, or reused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dstrain.base.directions import match_language
from dstrain.base.errors import UserError
from dstrain.base.messages import log
from dstrain.commands.preparation.text import CorpusText
from dstrain.data.learning import learn_vocabulary
from dstrain.data.manifest import MANIFEST_NAME, VocabularyEntry
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentencepiece import MAX_SIZE
from dstrain.data.storage import without_secrets
from dstrain.data.tokenizer import Tokenizer

# SentencePiece needs about 80 bytes of memory for each of these.
_SAMPLE_CHARACTERS = 12_000_000
# It skips longer lines, so they must not use up the sample.
_MAX_LINE_BYTES = 4192
_SMALL_SIZE, _LARGE_SIZE, _LARGE_FROM_SENTENCES = 8000, 32000, 300_000


def existing_vocabularies(
    locations: Sequence[str | Path], languages: Sequence[str]
) -> dict[str, Tokenizer]:
    """From prepared corpora, runs or model folders, for those of `languages` that they cover."""
    found: dict[str, Tokenizer] = {}
    for location in locations:
        known, location = _vocabularies_in(location), without_secrets(location)
        # A public model may spell ja as jpn_Jpan.
        covered = {code: known[x] for code in languages if (x := match_language(code, known))}
        if not covered:
            theirs = " and ".join(known) if len(known) < 5 else f"{len(known)} languages"
            raise UserError(
                f"{location} has a vocabulary for {theirs}, not for {' or '.join(languages)}. "
                "Check the language codes."
            )
        for language, vocabulary in covered.items():
            if found.setdefault(language, vocabulary).model != vocabulary.model:
                raise UserError(
                    f"{location} has a second vocabulary for {language}. Give only one."
                )
    return {language: found[language] for language in languages if language in found}


def _vocabularies_in(location: str | Path) -> dict[str, Tokenizer]:
    if Path(location).is_dir() and not (Path(location) / MANIFEST_NAME).exists():
        from dstrain.model.stored import StoredModel

        model = StoredModel.load(location)
        # A model of one language may hold a vocabulary that was learnt for two.
        return {
            covered: model.vocabularies[language]
            for language, entry in model.config.vocabularies.items()
            for covered in entry.languages
        }
    corpus = PreparedCorpus(location)
    return {language: corpus.vocabulary(language) for language in corpus.manifest.languages}


@dataclass(frozen=True)
class Learning:
    """How a vocabulary is learnt. Without a size, the amount of text decides."""

    size: int | None
    algorithm: str
    reserved: Sequence[str]

    def __post_init__(self) -> None:
        if self.size is not None and not 0 < self.size <= MAX_SIZE:
            raise UserError(f"--vocab-size must be from 1 to {MAX_SIZE:,}.")

    def learn(
        self, text: CorpusText, languages: Sequence[str], samples: Sequence[list[str]]
    ) -> Tokenizer:
        most = max(counts["read"] - counts["empty"] for counts in text.counts.values())
        size = self.size or (_LARGE_SIZE if most >= _LARGE_FROM_SENTENCES else _SMALL_SIZE)
        log.info("Learning %s pieces for %s", f"{size:,}", " and ".join(languages))
        vocabulary = learn_vocabulary(samples, size, self.algorithm, self.reserved)
        if len(vocabulary) < size:
            log.info("This text has only %s useful pieces.", f"{len(vocabulary):,}")
        return vocabulary

    def learn_each(
        self, text: CorpusText, languages: Sequence[str], separate: bool
    ) -> dict[str, Tokenizer]:
        vocabularies: dict[str, Tokenizer] = {}
        groups = [[language] for language in languages] if separate else [list(languages)]
        for group in filter(None, groups):
            vocabularies |= dict.fromkeys(group, self.learn(text, group, samples_of(text, group)))
        return vocabularies


def samples_of(text: CorpusText, languages: Sequence[str]) -> list[list[str]]:
    """Lines of each side and each monolingual text that is in one of the languages."""
    sides = [
        (split, side)
        for split in text.shuffled
        for side, language in enumerate(text.languages[split])
        if language in languages
    ]
    return [_sample(text.sentences(*side), _SAMPLE_CHARACTERS // len(sides)) for side in sides]


def _sample(shuffled: Iterator[str], characters: int) -> list[str]:
    lines = []
    for line in shuffled:
        if len(line.encode()) <= _MAX_LINE_BYTES:
            lines.append(line)
            characters -= len(line)
            if characters <= 0:
                break
    return lines


def write_vocabularies(
    folder: Path, vocabularies: dict[str, Tokenizer]
) -> dict[str, VocabularyEntry]:
    entries = {}
    for language, vocabulary in vocabularies.items():
        users = [user for user, other in vocabularies.items() if other.model == vocabulary.model]
        name = "vocab.model" if len(users) == len(vocabularies) else f"vocab.{language}.model"
        (folder / name).write_bytes(vocabulary.model)
        entries[language] = VocabularyEntry(
            name=name, size=len(vocabulary), fingerprint=vocabulary.fingerprint, languages=users
        )
    return entries
