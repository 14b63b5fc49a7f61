"""What import knows of a public model before it reads the weights."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from dstrain.base.errors import UserError
from dstrain.base.languages import Direction
from dstrain.config.model import ModelSettings
from dstrain.interop import layouts
from dstrain.interop.foreign_vocabularies import (
    ForeignVocabulary,
)
from dstrain.interop.hub import CONFIG, Repository


@dataclass(frozen=True)
class PublicModel:
    """All but the weights. There is one vocabulary, or a source's and a target's."""

    layout: layouts.Layout
    settings: ModelSettings
    vocabularies: list[ForeignVocabulary]
    languages: list[str]
    directions: list[Direction] | None
    language_tags: dict[str, str] = field(default_factory=dict)
    # The row of its position table that a first token has.
    first_position: int = 0


def read_settings(repository: Repository, shape: layouts.Names, **fixed: Any) -> ModelSettings:
    config, values = repository.config, {}
    for ours, keys in shape.items():
        if missing := [key for key in keys if key not in config]:
            raise UserError(f"{CONFIG} of {repository.name} lacks {missing[0]}.")
        values[ours] = config[keys[0]]
        if any(config[key] != values[ours] for key in keys):
            raise UserError(
                f"{repository.name} differs in {' and '.join(keys)}. dstrain needs them equal."
            )
    if values["activation"] == "swish":
        values["activation"] = "silu"
    try:
        return ModelSettings(**values, **fixed, bias=True)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = shape[str(problem["loc"][0])] if problem["loc"] else ()
        what = f"{keys[0]}={problem['input']}" if keys else "a shape"
        raise UserError(
            f"{repository.name} has {what}, which dstrain lacks. {problem['msg']}."
        ) from None
