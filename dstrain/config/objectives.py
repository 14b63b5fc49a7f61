"""Each objective's keys, its search, and what it needs of the model. This imports no torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from dstrain.base.errors import UserError, first_line
from dstrain.config.settings import Fraction, Settings

if TYPE_CHECKING:
    from dstrain.config.model import ModelSettings


class ObjectiveSettings(Settings):
    """Every objective takes these keys, since a study gives its keys to all of its stages."""

    # The name of a class in `decoding.translator.SEARCHES`, or None for a language model.
    search: ClassVar[str | None] = None
    reads_pairs: ClassVar[bool] = True

    name: str = "translation"
    label_smoothing: Fraction = 0.1
    full_output_every: PositiveInt = 1
    mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    window: Annotated[int, Field(ge=2)] = 256

    @model_validator(mode="before")
    @classmethod
    def _without_unused_keys(cls, values: Any) -> Any:
        """A recipe may inherit another objective's keys, and format 1 stores them all."""
        unused = DEFAULTS.keys() - cls.model_fields.keys()
        if cls is OutsideSettings or not isinstance(values, dict):
            return values
        for key in unused & values.keys():
            owner = next(kind for kind in BUILT_IN.values() if key in kind.model_fields)
            if getattr(owner.model_validate({key: values[key]}), key) != DEFAULTS[key]:
                raise ValueError(
                    f"objective.name={values.get('name', 'translation')} needs objective.{key} "
                    "left out, as it is another objective's"
                )
        return {key: value for key, value in values.items() if key not in unused}

    def resolved(self) -> "ObjectiveSettings":
        return self

    def needs(self, model: "ModelSettings") -> dict[str, bool]:
        """Each demand on the model, as a user would meet it, and whether it is met."""
        layers = "model.decoder_layers above 0" if self.search else "model.decoder_layers=0"
        return {layers: bool(model.decoder_layers) == bool(self.search)} | self._options(model)

    def _options(self, model: "ModelSettings") -> dict[str, bool]:
        return {"model.causal_decoder=true": model.causal_decoder} | {
            f"model.{key}=false": not getattr(model, key)
            for key in ("length_head", "decoder_places", "left_to_right")
        }


class TranslationSettings(ObjectiveSettings):
    search = "beam"

    agreement: NonNegativeFloat = 0.0

    def _options(self, model: "ModelSettings") -> dict[str, bool]:
        can_differ = bool(model.dropout or not self.agreement)
        return super()._options(model) | {"model.dropout above 0 for agreement": can_differ}


class MaskPredictSettings(ObjectiveSettings):
    search = "mask-predict"

    equation: Annotated[int, Field(ge=1, le=2)] = 1
    full_masks: bool = False
    glancing: Annotated[float, Field(ge=0, le=1)] = 0.0
    correction: Fraction = 0.0

    def _options(self, model: "ModelSettings") -> dict[str, bool]:
        return {
            "model.causal_decoder=false": not model.causal_decoder,
            "model.length_head=true": model.length_head,
            # Rotary positions alone cannot tell one mask from the next.
            "model.decoder_places=true with rotary positions": (
                model.decoder_places or model.positions != "rotary"
            ),
        }


class MonolingualSettings(ObjectiveSettings):
    reads_pairs = False

    streams: bool = False

    def needs(self, model: "ModelSettings") -> dict[str, bool]:
        fits = self.window <= model.max_positions
        return super().needs(model) | {"objective.window within model.max_positions": fits}


class OutsideSettings(ObjectiveSettings):
    """For a name of the form `module:Class`. Reading these from a run's record imports nothing."""

    model_config = ConfigDict(extra="allow")

    def objective_class(self) -> Any:
        try:
            found = resolve_name(self.name)
            if not issubclass(found.Settings, ObjectiveSettings):
                raise TypeError("its Settings are no ObjectiveSettings")
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise UserError(
                f"objective.name={self.name} is no objective ({first_line(error)}). Name a "
                "subclass of dstrain.objectives.Objective, in a module on PYTHONPATH."
            ) from error
        return found

    def resolved(self) -> ObjectiveSettings:
        settings: type[ObjectiveSettings] = self.objective_class().Settings
        return settings.model_validate(self.model_dump(exclude_unset=True))


BUILT_IN: dict[str, type[ObjectiveSettings]] = {
    "translation": TranslationSettings,
    "mask-predict": MaskPredictSettings,
    "mlm": MonolingualSettings,
    "clm": MonolingualSettings,
    "tlm": ObjectiveSettings,
}
DEFAULTS = {
    key: field.default for kind in BUILT_IN.values() for key, field in kind.model_fields.items()
}


def _class_name(values: Any) -> str | None:
    name = values.get("name", "translation") if isinstance(values, dict) else values.name
    kind = OutsideSettings if ":" in str(name) else BUILT_IN.get(str(name))
    return kind.__name__ if kind else None


AnyObjectiveSettings = Annotated[
    Annotated[TranslationSettings, Tag("TranslationSettings")]
    | Annotated[MaskPredictSettings, Tag("MaskPredictSettings")]
    | Annotated[MonolingualSettings, Tag("MonolingualSettings")]
    | Annotated[OutsideSettings, Tag("OutsideSettings")]
    | Annotated[ObjectiveSettings, Tag("ObjectiveSettings")],
    Discriminator(
        _class_name,
        custom_error_type="name",
        custom_error_message=f"Choose from {', '.join(BUILT_IN)}, or give module:Class",
    ),
]
