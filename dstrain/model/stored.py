"""A model folder: weights, settings and vocabularies. docs/formats.md describes it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from dstrain.base.errors import UserError
from dstrain.base.files import checksum, digest, read_versioned, refusing_damage, staged, write_json
from dstrain.base.languages import Direction
from dstrain.config.model import ModelSettings
from dstrain.config.objectives import BUILT_IN
from dstrain.data.manifest import VocabularyEntry
from dstrain.data.pieces import Normaliser, PieceTable
from dstrain.data.sentencepiece import SentencePieceTokenizer, load_vocabulary, unaltered
from dstrain.data.tokenizer import Tokenizer
from dstrain.model.initialisation import WithoutInitialising
from dstrain.model.transformer import Transformer
from dstrain.runs.records import Origin, Provenance

FORMAT = 2
CONFIG_NAME, WEIGHTS_NAME = "config.json", "model.safetensors"
_NORMALISER_NAME = "normaliser.bin"


class NormaliserEntry(BaseModel):
    fingerprint: str
    drops_extra_spaces: bool


class ModelConfig(BaseModel):
    format: int = FORMAT
    objective: str
    # Stored, so that translating never has to import the objective. None for a language model.
    search: str | None
    model: ModelSettings
    # A bilingual model's source comes first. Only such a model can have two vocabularies.
    languages: list[str]
    # Empty for a language model. None stands for every pair of the languages.
    directions: list[Direction] | None
    # Where a model has them, each source and each target begins with its language's token.
    language_tokens: dict[str, int] = {}
    origins: list[Origin] = []
    # Only an imported translation model has one: its weights have never seen text without it.
    normaliser: NormaliserEntry | None = None
    vocabularies: dict[str, VocabularyEntry]
    # Longer input is split. The ratio of target to source tokens scales the limit on output.
    max_source_tokens: int
    length_ratio: float

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        """It has one direction, and leaves a built-in objective's search optional."""
        if values.get("format") != 1:
            return values
        kind = BUILT_IN.get(values.get("objective", ""))
        values = ({"search": kind.search} if kind else {}) | values
        directions = [values.get("languages")] if values.get("search") else []
        return values | {"format": FORMAT, "directions": directions}

    def build(self, tokenizers: Mapping[str, Tokenizer]) -> Transformer:
        """The model, with weights still to be initialised or loaded."""
        own = [tokenizers[language] for language in self.languages]
        sizes = {tokenizer.fingerprint: len(tokenizer) for tokenizer in own}
        (special,) = {tokenizer.special for tokenizer in own}
        return Transformer(
            self.model, list(sizes.values()), self.languages, special, self.language_tokens
        )


@dataclass(frozen=True)
class StoredModel:
    config: ModelConfig
    transformer: Transformer
    vocabularies: dict[str, Tokenizer]
    normaliser: Normaliser | None = None
    _readers: dict[str, Tokenizer] = field(default_factory=dict, init=False, repr=False)

    def reader(self, language: str) -> Tokenizer:
        """The vocabulary as this model expects text to go through it: normalised, if it was."""
        vocabulary = self.vocabularies[language]
        if not self.normaliser:
            return vocabulary
        if vocabulary.fingerprint not in self._readers:
            table = replace(PieceTable.parse(vocabulary.model), normaliser=self.normaliser)
            self._readers[vocabulary.fingerprint] = SentencePieceTokenizer(table.serialised())
        return self._readers[vocabulary.fingerprint]

    def save(self, folder: Path, provenance: Provenance) -> None:
        """Create `folder`, or replace its weights; either is atomic."""
        if not folder.exists():
            with staged(folder) as staging:
                staging.mkdir()
                files = {
                    entry.name: self.vocabularies[language].model
                    for language, entry in self.config.vocabularies.items()
                }
                if self.normaliser:
                    files[_NORMALISER_NAME] = self.normaliser.rules
                for name, content in files.items():
                    with staged(staging / name) as path:
                        path.write_bytes(content)
                write_json(staging / CONFIG_NAME, self.config.model_dump())
                self.save(staging, provenance)
            return
        self.save_weights(folder / WEIGHTS_NAME, provenance)

    def save_weights(self, path: Path, provenance: Provenance) -> None:
        tensors = {name: tensor.cpu() for name, tensor in self.transformer.state_dict().items()}
        with staged(path) as staging:
            save_tensors(tensors, staging, {"provenance": json.dumps(provenance.as_dict())})

    @staticmethod
    def load(path: str | Path) -> "StoredModel":
        """From a model folder, or from the run folder that holds one."""
        folder = find_model_folder(Path(path))
        try:
            config = ModelConfig.model_validate(read_versioned(folder / CONFIG_NAME, FORMAT))
            # A hundred languages may share one file.
            files = {entry.name: entry.fingerprint for entry in config.vocabularies.values()}
            loaded = {
                name: load_vocabulary((folder / name).read_bytes(), expected, str(folder / name))
                for name, expected in files.items()
            }
            vocabularies = {key: loaded[entry.name] for key, entry in config.vocabularies.items()}
            normaliser = None
            if stated := config.normaliser:
                path = folder / _NORMALISER_NAME
                rules = unaltered(path.read_bytes(), stated.fingerprint, str(path))
                normaliser = Normaliser(rules, stated.drops_extra_spaces)
            with WithoutInitialising():
                transformer = config.build(vocabularies)
            transformer.load_state_dict(load_file(folder / WEIGHTS_NAME))
        except (FileNotFoundError, ValidationError, SafetensorError, RuntimeError) as error:
            reason = " ".join(str(error).split())[:200]
            raise UserError(
                f"The model in {folder} is damaged ({reason}). Copy it again."
            ) from error
        return StoredModel(config, transformer.eval(), vocabularies, normaliser)


def refuse_differences(
    names: Sequence[str | Path], configs: Sequence[ModelConfig], aim: str, of_shape: bool = False
) -> None:
    """Models must read and write the same pieces in the same way, and if asked have one shape."""

    def traits(config: ModelConfig) -> dict[str, Any]:
        shape = config.model.model_dump(exclude={"dropout", "attention_dropout", "init"})
        return {
            "objective": config.objective,
            "languages": "-".join(config.languages),
            "directions": " ".join(sorted(map(str, config.directions or []))) or "any",
            "language tokens": digest(config.language_tokens, 4),
            "vocabulary": "+".join(
                dict.fromkeys(entry.fingerprint for entry in config.vocabularies.values())
            ),
        } | {f"model.{key}": value for key, value in shape.items() if of_shape}

    if not configs:
        raise UserError("Name at least one model.")
    first = traits(configs[0])
    for name, theirs in zip(names, map(traits, configs), strict=True):
        if differing := [
            f"{key} ({first[key]} and {theirs[key]})" for key in first if first[key] != theirs[key]
        ]:
            raise UserError(
                f"{names[0]} and {name} cannot {aim}: they differ in {', '.join(differing)}."
            )


def find_model_folder(path: Path) -> Path:
    for folder in (path / "model", path):
        if (folder / CONFIG_NAME).is_file():
            return folder
    raise UserError(
        f"{path} holds no model. Give a run folder that has passed its first validation, "
        "or a copy of its model/ folder."
    )


def weights_checksum(folder: Path) -> str:
    return f"{checksum(folder / WEIGHTS_NAME):08x}"


def read_provenance(path: Path) -> Provenance | None:
    """Of a model folder or a file of weights, or None if no whole model is there."""
    path = path / WEIGHTS_NAME if path.is_dir() else path
    try:
        with safe_open(path, "pt") as weights, refusing_damage(path):
            return Provenance.model_validate_json(weights.metadata()["provenance"])
    except (FileNotFoundError, SafetensorError):
        return None


def save_tensors(
    tensors: dict[str, torch.Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    # safetensors writes through a private temporary file; keep the mode that a new file gets.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(tensors, path, metadata)
    except SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    path.chmod(mode)
