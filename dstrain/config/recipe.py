"""Reading a recipe: YAML, what it extends, and `key=value` overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.config.objectives import DEFAULTS
from dstrain.config.schema import Recipe
from dstrain.config.shipped import find_file
from dstrain.config.yaml_files import read_mapping

# A recipe or a study: a shipped name, a YAML file, or what such a file would hold.
type Described = str | Path | Mapping[str, Any]
# Each of these switches has the other keys chosen from the corpus, the model and the limit.
AUTOMATIC = {
    "train.regularise": {"model.dropout", "objective.agreement"},
    "train.scale_epochs": {"train.default_epochs"},
}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Unexpected argument {argument!r}. Write settings as key=value.")
        # Plain values stay strings for the schema to convert: YAML reads `no` and `010` oddly.
        try:
            value = yaml.load(text, yaml.BaseLoader) if text.startswith("[") else text
            overrides[key] = None if text in ("null", "None") else value
        except yaml.YAMLError as error:
            raise UserError(f"Cannot read {argument!r}. Write a list as key=[a,b].") from error
    return overrides


def load_recipe(name: Described, overrides: Mapping[str, Any] | None = None) -> Recipe:
    if isinstance(name, Mapping):
        values = _extended(dict(name), Path("the recipe"), ())
    else:
        values = _read(find_file(name, "recipe", "recipes", ".yaml"), ())
    recipe = _validated(values | _checked_keys(flatten(overrides or {}), ""))
    return recipe if recipe.train.shape_from_parent else _suiting_its_model(recipe)


def with_keys(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    return _suiting_its_model(_validated(flatten(recipe.model_dump()) | flatten(values)))


def _validated(values: Mapping[str, Any]) -> Recipe:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, field = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[field] = value
    try:
        recipe = Recipe.model_validate(nested)
        objective = recipe.objective.resolved()
    except ValidationError as error:
        raise UserError(_explained(error, values)) from error
    # An outside objective's defaults become part of the record.
    whole = type(recipe.objective).model_validate(objective.model_dump())
    return recipe.model_copy(update={"objective": whole})


def _suiting_its_model(recipe: Recipe) -> Recipe:
    objective = recipe.objective.resolved()
    has_beam = objective.search in ("beam", None) or recipe.valid.beam == 1
    needs = objective.needs(recipe.model) | {"valid.beam=1, as it has no beam search": has_beam}
    if unmet := [need for need, is_met in needs.items() if not is_met]:
        raise UserError(f"objective.name={objective.name} needs {unmet[0]}.")
    return recipe


def _explained(error: ValidationError, values: Mapping[str, Any]) -> str:
    problem = error.errors()[0]
    if problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    path = list(map(str, problem["loc"]))
    if error.title != "Recipe" or path[0] == "objective":
        path = ["objective", path[0] if error.title != "Recipe" else [*path, "", "name"][2]]
    key = ".".join(path[:2])
    if problem["type"] == "extra_forbidden":
        return f"Unknown key {key}. {nearest_name_hint(key, known_keys())}"
    return f"{key}={values.get(key)!r} is not valid: {problem['msg']}."


def known_keys() -> list[str]:
    return list(flatten(Recipe().model_dump() | {"objective": DEFAULTS}))


def as_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"))


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise UserError(f"{path} extends itself. Remove the cycle.")
    return _extended(read_mapping(path, "recipe"), path, children)


def _extended(content: dict[str, Any], path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    inherited = {}
    if parent := content.pop("extends", None):
        parent_path = find_file(str(parent), "recipe", "recipes", ".yaml", path.parent)
        inherited = _read(parent_path, (*children, path.resolve()))
    # A section whose keys are all commented out reads as null.
    content = {key: value for key, value in content.items() if value is not None or "." in str(key)}
    return inherited | _checked_keys(flatten(content), f" in {path}")


def _checked_keys(values: dict[str, Any], where: str) -> dict[str, Any]:
    """One layer of a recipe. A key that it sets overrules the automatic choice of that key."""
    values = {x: False for x, keys in AUTOMATIC.items() if values.keys() & keys} | values
    known = known_keys()
    for key in values:
        # An objective checks its own keys.
        if key not in known and key.rpartition(".")[0] != "objective":
            same_field = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
            hint = nearest_name_hint(key, same_field or known)
            raise UserError(f"Unknown key {key}{where}. {hint}")
    return values
