"""A study file. docs/studies.md explains its keys."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from dstrain.config.settings import Settings

# One word stands for a list of it.
Words = Annotated[
    list[str], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
]
# The options of `prepare` that shape a vocabulary that is learnt.
LEARNING_KEYS = {"vocab_size", "vocab_type", "separate_vocab", "reserve"}
# What a stage is, by the key that it has; and the other keys that it may have.
_KEYS_OF_KIND = {
    "recipe": "data init init_encoder init_decoder vocab_size ds_config needs settings grid",
    "model": "revision keep_pieces src tgt",
    "distil": "data split tag search needs",
    "average": "best last",
}


class Needs(NamedTuple):
    unit: Literal["cpu", "gpu", "node"]
    amount: int = 1

    def __str__(self) -> str:
        unit, amount = self
        return "cpu" if unit == "cpu" else f"{amount} {unit}{'s' * (amount > 1)}"


def _parse_needs(text: object) -> Needs:
    if str(text).lower() == "cpu":
        return Needs("cpu")
    if not (match := re.fullmatch(r"([1-9]\d{0,3})? *(gpu|node)s?", str(text).lower())):
        raise ValueError("write cpu, 1 gpu, 4 gpus or 2 nodes")
    return Needs("gpu" if match[2] == "gpu" else "node", int(match[1] or 1))


class Entry(Settings):
    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, content: object) -> object:
        if isinstance(content, dict):
            return {key: value for key, value in content.items() if value is not None}
        return {} if content is None else content


class Preparation(Entry):
    """The options of `prepare`, but for the corpus itself."""

    vocab_size: PositiveInt | None = None
    vocab_type: Literal["bpe", "unigram"] | None = None
    separate_vocab: bool = False
    mono_sample: PositiveInt | None = None
    aspec_pairs: PositiveInt | None = None
    max_length: NonNegativeInt | None = None
    max_ratio: Annotated[float, Field(ge=0)] | None = None
    keep_empty: bool = False
    keep_repeats: bool = False
    keep_overlap: bool = False
    keep_copies: bool = False
    seed: int | None = None
    reserve: Words = []
    tag: str | None = None
    vocab: str | None = None

    @model_validator(mode="after")
    def _learns_or_reuses(self) -> Self:
        if self.vocab and (idle := self.model_fields_set & LEARNING_KEYS):
            raise ValueError(f"vocab is reused as it is, so remove {min(idle)}")
        return self


class Data(Preparation):
    """A corpus. What it does not say of its text, the command does, or the one that it reverses."""

    src: str | None = None
    tgt: str | None = None
    train: Words | None = None
    dev: Words | None = None
    devtest: Words | None = None
    test: dict[str, str] | Words | None = None
    columns: Words | None = None
    aspec: str | None = None
    mono: dict[str, Words] | None = None
    reverse: str | None = None


class Search(Entry):
    beam: int | None = None
    iterations: int | None = None
    length_candidates: int | None = None
    length_penalty: float | None = None
    whole_lines: bool | None = None
    mbr: int | None = None
    no_copy: bool | None = None
    precision: Literal["fp32", "bf16", "fp16"] | None = None


class Evaluation(Search):
    """The options of `evaluate`."""

    tokenizer: str | None = None
    segmenter: str | None = None
    wat: bool | None = None


class Stage(Entry):
    recipe: str = ""
    data: Words = []
    init: str | None = None
    init_encoder: str | None = None
    init_decoder: str | None = None
    vocab_size: PositiveInt | None = None
    ds_config: str | None = None
    needs: Annotated[Needs, BeforeValidator(_parse_needs)] = Needs("gpu")
    settings: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}

    model: str = ""
    revision: str | None = None
    keep_pieces: bool | None = None
    src: str | None = None
    tgt: str | None = None

    distil: Words = []
    split: Annotated[str, Field(pattern=r"^(train|mono\..+)$")] = "train"
    tag: str | None = None
    search: Search = Search()

    average: Words = []
    best: PositiveInt | None = None
    last: PositiveInt | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KEYS_OF_KIND) != 1:
            raise ValueError(f"give it one of {', '.join(_KEYS_OF_KIND)}")
        if idle := self.model_fields_set - {self.kind, *_KEYS_OF_KIND[self.kind].split()}:
            raise ValueError(f"a stage with {self.kind} takes no {min(idle)}")
        if self.average and bool(self.best) + bool(self.last) + (len(self.average) > 1) != 1:
            raise ValueError("average one stage with best or last, or several with neither")
        if len(set(self.data)) < len(self.data) or (self.distil and len(self.data) > 1):
            raise ValueError("name one corpus to distil" if self.distil else "its data repeats")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in _KEYS_OF_KIND if getattr(self, kind))

    @property
    def parents(self) -> dict[str, str]:
        flags = self.model_dump(include={"init", "init_encoder", "init_decoder"})
        return {flag: stage for flag, stage in flags.items() if stage}


class System(Entry):
    stage: str | None = None
    data: Words = []
    paper_bleu: float | None = None
    evaluate: Evaluation = Evaluation()


class Study(Entry):
    data: dict[str, Data] = {"data": Data()}
    settings: dict[str, Any] = {}
    stages: Annotated[dict[str, Stage], Field(min_length=1)]
    seeds: Annotated[list[int], Field(min_length=1)] | None = None
    systems: dict[str, System] = {}
    evaluate: Evaluation = Evaluation()
    target_bleu: float | None = None
