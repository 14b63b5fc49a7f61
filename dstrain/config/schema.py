"""Every recipe key, with its type and default. docs/recipes.md explains them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_validator,
)

from dstrain.config.model import ModelSettings
from dstrain.config.objectives import AnyObjectiveSettings, TranslationSettings
from dstrain.config.settings import Fraction, Settings

MAX_BEAM, MAX_ITERATIONS = 200, 1000
_AT_COMMAS = BeforeValidator(
    lambda value: value.replace(" ", "").split(",") if isinstance(value, str) else value
)


class DataSettings(Settings):
    languages: Annotated[tuple[str, ...] | None, _AT_COMMAS] = None
    temperature: PositiveFloat | None = 2.0
    weights: Annotated[tuple[PositiveFloat, ...] | None, _AT_COMMAS] = None
    both_directions: bool = False


class OptimizerSettings(Settings):
    name: Literal["muon", "adam"] = "muon"
    lr: PositiveFloat = 8e-3
    parent_lr_scale: PositiveFloat = 1.0
    public_lr: PositiveFloat | None = None
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    eps: PositiveFloat = 1e-8
    momentum: Fraction = 0.95
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 1.0


class ScheduleSettings(Settings):
    name: Literal["linear_decay", "inverse_sqrt", "constant"] = "linear_decay"
    warmup_steps: NonNegativeInt = 40
    initial_lr: NonNegativeFloat = 0.0
    decay_fraction: Annotated[float, Field(gt=0, le=1)] = 0.5


class TrainSettings(Settings):
    max_steps: PositiveInt | None = None
    max_epochs: PositiveFloat | None = None
    max_minutes: PositiveFloat | None = None
    default_epochs: PositiveFloat = 10
    scale_epochs: bool = False
    tokens_per_update: Annotated[int, Field(ge=1, le=1 << 24)] = 4096
    micro_batch_tokens: PositiveInt | None = None
    activation_checkpointing: bool = False
    compile: bool | None = None
    max_skipped_steps: PositiveInt = 25
    regularise: bool = False
    shape_from_parent: bool = False
    freeze: Annotated[tuple[str, ...] | None, _AT_COMMAS] = None
    freeze_steps: NonNegativeInt = 0

    @property
    def has_limit(self) -> bool:
        return bool(self.max_steps or self.max_minutes or self.max_epochs)

    @property
    def epoch_limit(self) -> float | None:
        return self.max_epochs if self.has_limit else self.default_epochs


class ValidSettings(Settings):
    every_steps: NonNegativeInt = 1000
    metric: Literal["bleu", "chrf", "loss"] = "bleu"
    patience: NonNegativeInt = 0
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM)] = 1
    iterations: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)] = 4


class AverageSettings(Settings):
    keep: NonNegativeInt = 5
    final: Literal["best", "last"] | None = None

    @model_validator(mode="after")
    def _has_models_to_average(self) -> Self:
        if self.final and self.keep < 2:
            raise ValueError("average.final needs average.keep of 2 or more")
        return self


class CheckpointSettings(Settings):
    every_steps: NonNegativeInt = 0
    every_minutes: NonNegativeFloat = 10
    keep: PositiveInt = 2


class LogSettings(Settings):
    every_steps: PositiveInt = 10


class TrackingSettings(Settings):
    mlflow: bool = True
    experiment: Annotated[str, Field(min_length=1, max_length=250)] = "dstrain"
    price_per_device_hour: NonNegativeFloat = 0.0


class Recipe(Settings):
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] = 1
    model: ModelSettings = ModelSettings()
    objective: AnyObjectiveSettings = TranslationSettings()
    data: DataSettings = DataSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    train: TrainSettings = TrainSettings()
    valid: ValidSettings = ValidSettings()
    average: AverageSettings = AverageSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    tracking: TrackingSettings = TrackingSettings()

    @field_serializer("model", mode="wrap")
    def _as_given(self, model: ModelSettings, handler: SerializerFunctionWrapHandler) -> Any:
        """A default, once written out, would take the place of the parent's value."""
        from_parent = self.train.shape_from_parent
        return model.model_dump(exclude_unset=True) if from_parent else handler(model)
