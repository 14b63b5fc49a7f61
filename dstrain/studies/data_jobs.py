"""The jobs that prepare a study's corpora, each in the vocabularies that its stages need."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.commands.preparation.vocabularies import existing_vocabularies
from dstrain.data.symbols import checked_symbols
from dstrain.studies.corpus import Corpus, corpus_of
from dstrain.studies.folder import WITH_PIECES_OF, Job
from dstrain.studies.jobs import Jobs
from dstrain.studies.reading import located
from dstrain.studies.schema import LEARNING_KEYS, Preparation
from dstrain.studies.stages import Stages


class Vocabulary(NamedTuple):
    """Equal keys mean equal pieces. `job` makes a folder that `prepare --vocab` takes."""

    key: str
    job: Job
    # The entry of `data` that it was learnt for, if it is one's own.
    corpus: str | None = None


class DataJobs:
    def __init__(self, stages: Stages, given: Corpus, jobs: Jobs) -> None:
        self._stages, self._given, self._jobs = stages, given, jobs
        # A corpus is read once for its digests, and only if a stage uses it.
        self.corpus, self._own_flags = cache(self._corpus), cache(self._flags_with_own_vocabulary)

    def _corpus(self, name: str) -> Corpus:
        with self._stages.blaming(f"data {name}"):
            corpus = corpus_of(name, self._stages.study.data, self._given, self._stages.path.parent)
            corpus.check()
        return corpus

    def options(self, name: str) -> Preparation:
        data = self._stages.study.data
        entries = [data[key] for key in (data[name].reverse, name) if key in data]
        chosen: dict[str, Any] = {}
        for entry in entries:
            chosen |= entry.model_dump(include=set(Preparation.model_fields), exclude_unset=True)
        return Preparation.model_construct(**chosen)

    def _flags_with_own_vocabulary(self, name: str) -> tuple[dict[str, Any], str]:
        stages, options, corpus = self._stages, self.options(name), self.corpus(name)
        has_mono = any(stages.reads_mono(x) for x in stages if name in stages.data_of(stages[x]))
        with stages.blaming(f"data {name}"):
            flags, identity = corpus.preparation(
                options.model_copy(update={"vocab": None}), has_mono
            )
            if options.vocab:
                flags["vocab"] = located(options.vocab, stages.path.parent)
                found = existing_vocabularies([flags["vocab"]], corpus.languages)
                identity = digest([identity, {key: found[key].fingerprint for key in found}])
        return flags, identity

    def _own_key(self, name: str) -> str:
        flags = self._own_flags(name)[0]
        deciding = [item for item in flags.items() if not item[0].startswith("max_")]
        return repr(flags.get("vocab") or deciding)

    def own(self, name: str) -> Job:
        flags, identity = self._own_flags(name)
        return self._jobs.add("prepare", identity, name, [], flags)

    def prepared(self, name: str, vocabulary: Vocabulary, has_mono: bool) -> Job:
        if self._own_key(name) == vocabulary.key:
            return self.own(name)
        kept = self.options(name).model_dump(exclude={"vocab", *LEARNING_KEYS})
        with self._stages.blaming(f"data {name}"):
            flags, text = self.corpus(name).preparation(Preparation(**kept), has_mono)
        source = vocabulary.job
        flags["vocab"] = self._jobs.path(source)
        label = name + WITH_PIECES_OF + source.name
        return self._jobs.add("prepare", digest([text, source.id]), label, [], flags, [source])

    def check_reuse(self, name: str, vocabulary: Vocabulary, parent: str) -> None:
        """An entry that asks for other pieces of the parent's own text cannot be what was meant."""
        if not vocabulary.corpus or self._own_key(name) == vocabulary.key:
            return
        ours, theirs = self.corpus(name), self.corpus(vocabulary.corpus)
        if ours == theirs and self.options(name).model_fields_set & {"vocab", *LEARNING_KEYS}:
            raise UserError(
                f"{parent} has the vocabulary of data {vocabulary.corpus}, not {name}. "
                "Give both stages the same data."
            )

    def vocabulary(self, names: Sequence[str], size: int | None) -> Vocabulary:
        """The corpora's own if they have one between them, or else one learnt from them all."""
        if len(set(map(self._own_key, names))) == 1 and not size:
            return Vocabulary(self._own_key(names[0]), self.own(names[0]), names[0])
        options = list(map(self.options, names))
        if any(each.vocab or each.separate_vocab for each in options):
            raise UserError(
                "it needs one vocabulary. Give all its data the same vocab, or remove vocab and "
                "separate_vocab."
            )
        symbols = [symbol for each in options for symbol in (*each.reserve, each.tag) if symbol]
        flags = {
            "vocab_size": size or max(each.vocab_size or 0 for each in options) or None,
            "vocab_type": options[0].vocab_type,
            "reserve": checked_symbols(symbols),
        }
        # From the prepared text, which is filtered, and alike whatever format it came in.
        sources = list(map(self.own, names))
        texts = [
            f"{language}={self._jobs.path(job)}"
            for name, job in zip(names, sources, strict=True)
            for language in self.corpus(name).languages
        ]
        identity = digest([[job.id for job in sources], flags])
        job = self._jobs.add("vocab", identity, " and ".join(names), texts, flags, sources)
        return Vocabulary(identity, job)
