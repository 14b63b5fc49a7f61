"""What a run's stored records hold. docs/formats.md describes them."""

from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel

from dstrain.base.files import read_versioned, refusing_damage, write_json
from dstrain.config.schema import Recipe, TrackingSettings

# In MLflow's words.
type Status = Literal["RUNNING", "FINISHED", "KILLED", "FAILED"]


class Fields(BaseModel):
    def as_dict(self) -> dict[str, Any]:
        """Without the fields that were never given, such as those that an old record lacks."""
        return self.model_dump(exclude_unset=True)


class Stored(Fields):
    """A JSON file that has one name in whichever folder holds it."""

    file_name: ClassVar[str]
    newest_format: ClassVar[int] = 1
    # The file that it was read from.
    _path = Path()

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (path := folder / cls.file_name).exists():
            return None
        with refusing_damage(path):
            record = cls.model_validate(read_versioned(path, cls.newest_format))
        record._path = path
        return record

    @classmethod
    def remove(cls, folder: Path) -> None:
        (folder / cls.file_name).unlink(missing_ok=True)

    def write(self, folder: Path) -> None:
        write_json(folder / self.file_name, self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        return {"format": self.newest_format} | super().as_dict()


class Spending(Fields):
    hours: float
    device_hours: float
    cost: float

    @staticmethod
    def total(*parts: "Spending") -> "Spending":
        names = Spending.model_fields
        return Spending(**{name: sum(getattr(part, name) for part in parts) for name in names})


class DataRecord(Fields):
    location: str
    languages: str
    sentences: int
    fingerprints: dict[str, str]


class Origin(Fields):
    """A public model that weights descend from."""

    name: str
    revision: str | None
    licence: str | None


class ParentsRecord(Fields):
    """`paths` and `weights` are by stack, and `usage` is by the id of each ancestor."""

    paths: dict[str, str]
    weights: dict[str, str]
    two_tables: bool
    usage: dict[str, Spending]
    origins: list[Origin] = []
    language_tokens: dict[str, int] = {}
    copied: dict[str, str] | None = None
    fresh: list[str] | None = None


class EngineRecord(Fields):
    ds_config: str
    zero_stage: int
    precision: str
    offload: str
    # How the steps are computed, which old runs do not say.
    attention: str | None = None
    compiled: bool | None = None
    replayed: bool | None = None
    fallback: str | None = None


class Hardware(Fields):
    device: str
    world_size: int
    nodes: int
    threads_per_rank: int


class RunDefinition(Stored):
    """The part of a run's record that does not depend on the hardware."""

    recipe_name: str
    recipe: dict[str, Any]
    data: DataRecord
    parents: ParentsRecord

    @cached_property
    def settings(self) -> Recipe:
        """Validating fills in the keys that an earlier release did not have."""
        with refusing_damage(self._path):
            return Recipe.model_validate(self.recipe)

    @property
    def tracking(self) -> TrackingSettings:
        """Apart from `settings`, so that a later release's keys do not keep a run from MLflow."""
        with refusing_damage(self._path):
            return TrackingSettings.model_validate(self.recipe["tracking"])


class RunRecord(RunDefinition):
    """As of the latest attempt. Old runs have no `mlflow_id` or `place`."""

    file_name = "run.json"
    id: str
    engine: EngineRecord
    deepspeed: dict[str, Any]
    hardware: Hardware
    code: dict[str, str]
    mlflow_id: str | None = None
    place: dict[str, Any] | None = None

    @property
    def id_in_mlflow(self) -> str:
        return self.mlflow_id or self.id


class UsageRecord(Spending, Stored):
    file_name = "usage.json"
    run: str
    time: float
    ending: Status | None


class Summary(Spending, Stored, extra="allow"):
    """Its other fields are the best model's dev scores, throughput, and totals with ancestors."""

    file_name = "summary.json"
    steps: int
    stopped_by: str
    skipped_steps: int
    best_step: int | None
    averaged_steps: list[int] | None = None
    dev_bleu: float | None = None
    parameters: int
    world_size: int
    ds_config: str
    zero_stage: int
    precision: str
    time: float = 0


class Provenance(Fields):
    """In the metadata of a model's weights. `usage` is by the id of its run and each ancestor."""

    step: int | None = None
    scores: dict[str, float] = {}
    run: str | None = None
    usage: dict[str, Spending] = {}
    averaged_steps: list[int] | None = None
    averaged: list[str] | None = None


class EvaluatedModel(Fields):
    step: int | None
    weights: list[str]
    reranker: str | None

    @property
    def is_single(self) -> bool:
        """An ensemble's or a reranker's scores are kept with a run, but are not its own."""
        return len(self.weights) == 1 and not self.reranker


class SplitScores(Fields, extra="allow"):
    bleu: float
    chrf: float
    ribes: float
    signature: str
    sentences: int
    also_in_train: int = 0


class EvaluationRecord(Stored):
    file_name = "scores.json"
    model: EvaluatedModel
    search: dict[str, Any]
    scoring: dict[str, Any]
    # The digest of each split's text.
    test_sets: dict[str, str]
    splits: dict[str, SplitScores]
    data: str
    device: str
    sends_text: bool
    time: float


class TunedSearch(Stored):
    """In a model folder. `options` are by direction, and `weights` is a checksum."""

    file_name = "search.json"
    weights: str
    options: dict[str, dict[str, Any]]


class Submitted(Stored):
    file_name = "slurm.json"
    job: str


class Unsupported(Stored):
    file_name = "unsupported.json"
    reason: str


class Mirrored(Stored):
    file_name = "mlflow.json"
    # A digest of what MLflow has.
    sent: str
