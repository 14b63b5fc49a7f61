"""Every recipe key, with its type and default. docs/recipes.md explains them."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

MAX_BEAM, MAX_ITERATIONS = 200, 1000
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class ModelSettings(Settings):
    """Stored with every model, so a default here can never change; recipes override them."""

    width: PositiveInt = 512
    heads: PositiveInt = 8
    feed_forward_width: PositiveInt = 2048
    encoder_layers: PositiveInt = 6
    decoder_layers: NonNegativeInt = 6
    activation: Literal["relu", "gelu", "swiglu"] = "relu"
    norm_position: Literal["pre", "post"] = "pre"
    norm_eps: PositiveFloat = 1e-5
    qk_norm: bool = False
    bias: bool = False
    output_bias: bool = False
    positions: Literal["rotary", "learned", "sinusoidal"] = "rotary"
    max_positions: Annotated[int, Field(ge=8, le=65536)] = 1024
    scale_embeddings: bool = True
    embedding_norm: bool = False
    share_embeddings: bool = True
    language_embeddings: bool = False
    source_start_token: bool = False
    causal_decoder: bool = True
    length_head: bool = False
    decoder_places: bool = False
    left_to_right: bool = False
    init: Literal["zero_output", "copying", "xavier", "xlm", "bert"] = "zero_output"
    dropout: Fraction = 0.0
    attention_dropout: bool = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"model.width ({self.width}) must be a multiple of twice model.heads ({self.heads})"
            )
        return self


class ObjectiveSettings(Settings):
    name: Literal["translation", "mask-predict", "mlm", "clm", "tlm"] = "translation"
    label_smoothing: Fraction = 0.1
    full_output_every: PositiveInt = 1
    mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    streams: bool = False
    window: Annotated[int, Field(ge=2)] = 256
    equation: Annotated[int, Field(ge=1, le=2)] = 1
    full_masks: bool = False
    glancing: Annotated[float, Field(ge=0, le=1)] = 0.0
    correction: Fraction = 0.0


class DataSettings(Settings):
    languages: tuple[str, ...] | None = None
    temperature: PositiveFloat | None = 2.0
    weights: tuple[PositiveFloat, ...] | None = None

    @field_validator("languages", "weights", mode="before")
    @classmethod
    def _split_at_commas(cls, value: object) -> object:
        return value.replace(" ", "").split(",") if isinstance(value, str) else value


class OptimizerSettings(Settings):
    name: Literal["muon", "adam"] = "muon"
    lr: PositiveFloat = 8e-3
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
    tokens_per_update: Annotated[int, Field(ge=1, le=1 << 24)] = 4096
    micro_batch_tokens: PositiveInt | None = None
    activation_checkpointing: bool = False
    compile: bool | None = None
    max_skipped_steps: PositiveInt = 25

    @property
    def epoch_limit(self) -> float | None:
        if self.max_steps or self.max_minutes or self.max_epochs:
            return self.max_epochs
        return self.default_epochs


class ValidSettings(Settings):
    every_steps: NonNegativeInt = 1000
    metric: Literal["bleu", "loss"] = "bleu"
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
    objective: ObjectiveSettings = ObjectiveSettings()
    data: DataSettings = DataSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    train: TrainSettings = TrainSettings()
    valid: ValidSettings = ValidSettings()
    average: AverageSettings = AverageSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    tracking: TrackingSettings = TrackingSettings()

    @property
    def reads_mono(self) -> bool:
        return self.objective.name in ("mlm", "clm")

    @model_validator(mode="after")
    def _model_suits_objective(self) -> Self:
        name, model = self.objective.name, self.model
        is_monolingual = self.reads_mono
        is_parallel = name == "mask-predict"
        translates = is_parallel or name == "translation"
        needs = {
            "model.decoder_layers above 0": not translates or model.decoder_layers > 0,
            "model.decoder_layers=0": translates or model.decoder_layers == 0,
            "model.causal_decoder=true": is_parallel or model.causal_decoder,
            "model.causal_decoder=false": not (is_parallel and model.causal_decoder),
            "model.length_head=true": not is_parallel or model.length_head,
            "model.length_head=false": is_parallel or not model.length_head,
            "model.decoder_places=false": is_parallel or not model.decoder_places,
            "model.left_to_right=false": is_parallel or not model.left_to_right,
            # Rotary positions alone cannot tell one mask from the next.
            "model.decoder_places=true with rotary positions": (
                not is_parallel or model.decoder_places or model.positions != "rotary"
            ),
            **{
                f"objective.{key} left out, as it is Mask-Predict's": is_parallel
                or getattr(self.objective, key) == getattr(ObjectiveSettings(), key)
                for key in ("equation", "full_masks", "glancing", "correction")
            },
            "valid.beam=1, as it has no beam search": not is_parallel or self.valid.beam == 1,
            "objective.streams=false": is_monolingual or not self.objective.streams,
            "objective.window within model.max_positions": (
                not is_monolingual or self.objective.window <= model.max_positions
            ),
        }
        for need, is_met in needs.items():
            if not is_met:
                raise ValueError(f"objective.name={name} needs {need}")
        return self
