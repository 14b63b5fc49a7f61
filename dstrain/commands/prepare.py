"""`dstrain prepare` and `dstrain show`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.messages import log
from dstrain.commands.preparation import folder as corpus_folder
from dstrain.commands.preparation.inputs import Columns, TestSets, find_inputs, splits_of_tests
from dstrain.commands.preparation.text import CorpusText
from dstrain.commands.preparation.vocabularies import (
    Learning,
    existing_vocabularies,
    write_vocabularies,
)
from dstrain.corpus.mono.batches import counted
from dstrain.corpus.normalising import match_key
from dstrain.data.encoding import Encoder
from dstrain.data.filters import Filters
from dstrain.data.manifest import Manifest, SplitEntry
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.shards import write_split
from dstrain.data.symbols import BACK_TRANSLATION_TAG, checked_symbols, is_whole, tagged
from dstrain.data.tokenizer import Tokenizer


def prepare(
    *,
    out: str | Path,
    src: str | None = None,
    tgt: str | None = None,
    train: Paths | None = None,
    dev: Paths | None = None,
    devtest: Paths | None = None,
    test: TestSets | None = None,
    columns: Columns | None = None,
    aspec: str | Path | None = None,
    aspec_pairs: int | None = None,
    mono: Mapping[str, Paths] | None = None,
    mono_sample: int | None = None,
    mono_add_train: bool = True,
    vocab_size: int | None = None,
    vocab_type: str = "bpe",
    separate_vocab: bool = False,
    vocab: Paths | None = None,
    reserve: str | Sequence[str] | None = None,
    tag: str | None = None,
    seed: int = 1,
    overwrite: bool = False,
    **filter_options: Any,
) -> Manifest:
    """Turn text into shuffled shards in `out`. Also takes the fields of `Filters`."""
    prefixes = {"train": train, "dev": dev, "devtest": devtest} | splits_of_tests(test)
    inputs = find_inputs(src, tgt, prefixes, columns, aspec, aspec_pairs, mono or {})
    filters = Filters(**filter_options)
    if mono_sample is not None and (not mono or mono_sample < 1):
        raise UserError("--mono-sample needs --mono, and a number of sentences above 0.")
    if tag and not inputs.parallel:
        raise UserError("--tag begins the sources of training pairs. Add --train and --dev.")
    reserve = checked_symbols(reserve)
    symbols = checked_symbols([*reserve, *filter(None, [tag]), BACK_TRANSLATION_TAG])
    learning = Learning(vocab_size, vocab_type, symbols)
    reused = existing_vocabularies(as_list(vocab), inputs.languages)
    to_learn = [language for language in inputs.languages if language not in reused]
    if not to_learn and (vocab_size or separate_vocab):
        raise UserError(
            "--vocab reuses a vocabulary as it is. Remove --vocab-size and --separate-vocab."
        )
    _check_reused(reused, reserve, tag, inputs.languages[0])
    settings = asdict(filters) | {
        "aspec_pairs": aspec_pairs,
        "mono_sample": mono_sample,
        "mono_add_train": mono_add_train,
        "vocab_size": vocab_size,
        "vocab_type": vocab_type,
        "separate_vocab": separate_vocab,
        "vocab": [vocabulary.fingerprint for vocabulary in reused.values()],
        "seed": seed,
    }
    # Only if given, so that a corpus of an earlier release is still up to date.
    settings |= {key: value for key, value in (("reserve", reserve), ("tag", tag)) if value}
    fingerprint = inputs.fingerprint(settings)

    folder = Path(out)
    if corpus_folder.is_up_to_date(folder, fingerprint, overwrite):
        log.info("%s is up to date.", folder)
        return PreparedCorpus(folder).manifest
    if corpus_folder.lacks_default_tag(folder, fingerprint):
        learning = replace(learning, reserved=[])
    with corpus_folder.claimed(folder, inputs.files) as staging:
        text = CorpusText(staging / "text", seed)
        if inputs.parallel:
            text.read_parallel(inputs, filters)
        for language, paths in inputs.mono.items():
            text.read_mono(language, paths, mono_sample, mono_add_train)
        vocabularies = reused | learning.learn_each(text, to_learn, separate_vocab)
        splits = _write_shards(staging, text, vocabularies, filters, tag)
        manifest = Manifest(
            input_fingerprint=fingerprint,
            languages=inputs.languages,
            vocabularies=write_vocabularies(staging, vocabularies),
            splits=splits,
            settings=settings | {"reserved": learning.reserved if to_learn else []},
            counts={split: dict(counts) for split, counts in text.counts.items()},
            conventions=text.conventions,
        )
        corpus_folder.publish(staging, folder, manifest)
    return manifest


def show(data: str | Path, split: str | None = None) -> Iterator[tuple[str, ...]]:
    """The kept pairs of a split, or its monolingual sentences, decoded and in stored order."""
    corpus = PreparedCorpus(data)
    if not corpus.manifest.splits:
        raise UserError(f"{corpus.location} holds only a vocabulary. Give it to `prepare --vocab`.")
    return corpus.lines(split or next(iter(corpus.manifest.splits)))


def _check_reused(
    reused: Mapping[str, Tokenizer], reserve: Sequence[str], tag: str | None, source: str
) -> None:
    for language, vocabulary in reused.items():
        if split := [symbol for symbol in reserve if not is_whole(symbol, vocabulary)]:
            raise UserError(
                f"The {language} vocabulary of --vocab has no piece {split[0]}. Remove --reserve, "
                "or make a vocabulary with `dstrain vocab --reserve`."
            )
    if tag and source in reused and not is_whole(tag, reused[source]):
        log.info("The vocabulary has no piece %s, so the tag takes several.", tag)


def _write_shards(
    folder: Path,
    text: CorpusText,
    vocabularies: dict[str, Tokenizer],
    filters: Filters,
    tag: str | None,
) -> dict[str, SplitEntry]:
    splits = {}
    seen: set[tuple[int, str]] = set()
    for split, buckets in text.shuffled.items():
        languages, counts = text.languages[split], text.counts[split]
        models = [vocabularies[language].model for language in languages]
        encoder = Encoder(models, languages)
        if split == "train":
            encoder = Encoder(models, languages, filters, [*map(text.held_out_keys, languages)])
        blocks = encoder.blocks(buckets, split, counts, seen)
        if split == "train" and tag:
            reader = vocabularies[languages[0]]
            blocks = ((tagged(sources, tag, reader), targets) for sources, targets in blocks)
        splits[split] = write_split(folder, split, languages, blocks)
        if not splits[split].sentences:
            raise UserError(
                f"Nothing is left of {split} ({counted(+counts)}). Add text, or loosen the "
                "filters: see --keep-overlap, --keep-copies, --max-length and --max-ratio."
            )
    for split, records in text.held_out.items():
        languages = text.languages[split]
        block = tuple(
            vocabularies[language].encode([record[side] for record in records])
            for side, language in enumerate(languages)
        )
        splits[split] = write_split(folder, split, languages, [block])
        if len(languages) == 2:
            overlap = sum(
                any((side, match_key(line)) in seen for side, line in enumerate(pair))
                for pair in records
            )
            text.counts[split] = Counter(also_in_train=overlap)
    return splits
