"""A study file. docs/studies.md explains its keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from dstrain.base.errors import UserError
from dstrain.config.recipe import Described
from dstrain.config.settings import Settings
from dstrain.config.shipped import find_file
from dstrain.config.yaml_files import read_mapping, validated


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


class Evaluation(Entry):
    """The options of `evaluate`."""

    beam: int | None = None
    iterations: int | None = None
    length_candidates: int | None = None
    length_penalty: float | None = None
    whole_lines: bool | None = None
    precision: Literal["fp32", "bf16", "fp16"] | None = None
    tokenizer: str | None = None
    segmenter: str | None = None
    wat: bool | None = None


class Stage(Entry):
    recipe: str
    data: str | None = None
    init: str | None = None
    init_encoder: str | None = None
    init_decoder: str | None = None
    ds_config: str | None = None
    needs: Annotated[Needs, BeforeValidator(_parse_needs)] = Needs("gpu")
    settings: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}

    @property
    def parents(self) -> dict[str, str]:
        flags = self.model_dump(include={"init", "init_encoder", "init_decoder"})
        return {flag: stage for flag, stage in flags.items() if stage}


class System(Entry):
    stage: str | None = None
    paper_bleu: float | None = None
    evaluate: Evaluation = Evaluation()


class Study(Entry):
    data: dict[str, Preparation] = {"data": Preparation()}
    settings: dict[str, Any] = {}
    stages: Annotated[dict[str, Stage], Field(min_length=1)]
    seeds: Annotated[list[int], Field(min_length=1)] | None = None
    systems: dict[str, System] = {}
    evaluate: Evaluation = Evaluation()
    target_bleu: float | None = None


def load_study(name: Described) -> tuple[Study, Path]:
    if isinstance(name, Mapping):
        path, content = Path("study"), dict(name)
    else:
        path = find_file(name, "study", "study_files", ".yaml")
        content = read_mapping(path, "study")
    return validated(Study, _extended(content, path, ()), path), path


def _extended(content: dict[str, Any], path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if not (parent := content.pop("extends", None)):
        return content
    parent_path = find_file(str(parent), "study", "study_files", ".yaml", path.parent).resolve()
    if parent_path in (*children, path.resolve()):
        raise UserError(f"{path} extends itself. Remove the cycle.")
    inherited = read_mapping(parent_path, "study")
    return _merged(_extended(inherited, parent_path, (*children, path.resolve())), content)


def _merged(inherited: Any, own: Any) -> Any:
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return own
    return inherited | {key: _merged(inherited.get(key), value) for key, value in own.items()}
