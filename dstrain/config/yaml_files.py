"""Reading users' YAML, and saying what is wrong with its settings."""

from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from dstrain.base.errors import UserError, nearest_name_hint


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets a repeated key silently replace the first, a whole section included."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> int | str:
        """YAML reads 24:00:00 in base 60 and 0123 in base 8; the schema knows what is meant."""
        is_odd = ":" in node.value or (node.value.startswith("0") and node.value != "0")
        return str(node.value) if is_odd else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)


def read_mapping(path: Path, kind: str) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            content = yaml.load(stream, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a {kind}. It must hold `key: value` lines.")
    return content


def validated[Model: BaseModel](model: type[Model], content: dict[str, Any], path: Path) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows as a missing one.
        problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            hint = nearest_name_hint(str(problem["loc"][-1]), _keys(model))
            raise UserError(f"Unknown key {key} in {path}. {hint}") from error
        reason = problem["msg"].removeprefix("Value error, ")
        raise UserError(f"{path}: {key}{': ' * bool(key)}{reason}.") from error


def _keys(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return set(fields).union(*(_keys(field.annotation) for field in fields.values()))
    return set().union(*map(_keys, get_args(annotation)))
