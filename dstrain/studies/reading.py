"""Reading a study: YAML, what it extends, and the command's changes to it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.config.recipe import Described, flatten
from dstrain.config.shipped import find_file
from dstrain.config.yaml_files import read_mapping, validated
from dstrain.studies.schema import Study

# `data.NAME.KEY` and `stages.NAME.KEY`. A recipe's keys have only two parts.
_OWN_KEY = re.compile(r"(data|stages)\.([^.]+)\.(.+)")
PATH_KEYS = {"train", "dev", "devtest", "test", "aspec", "mono", "vocab"}
_MODEL_KEYS = {"model", "init", "init_encoder", "init_decoder"}


def load_study(name: Described, overrides: Mapping[str, Any]) -> tuple[Study, Path, dict[str, Any]]:
    """Also returns its file, and those of `overrides` that are recipe keys."""
    if isinstance(name, Mapping):
        path, content = Path("study"), dict(name)
    else:
        path = find_file(name, "study", "study_files", ".yaml")
        content = read_mapping(path, "study")
    content, recipe_keys = _extended(content, path, ()), {}
    for key, value in flatten(overrides).items():
        if match := _OWN_KEY.fullmatch(key):
            content = _overridden(content, *match.groups(), value=value)
        else:
            recipe_keys[key] = value
    return validated(Study, content, path), path, recipe_keys


def located(paths: Any, base: Path) -> Any:
    """Paths, in lists and mappings too, as seen from the folder `base`."""
    if isinstance(paths, Mapping):
        return {key: located(each, base) for key, each in paths.items()}
    if isinstance(paths, list):
        return [located(each, base) for each in paths]
    return paths and str((base / os.path.expanduser(str(paths))).absolute())


def _overridden(content: dict[str, Any], *parts: str, value: Any) -> dict[str, Any]:
    section, name, key = parts
    entries = content.get(section) or Study.model_fields[section].default
    if not isinstance(entries, dict) or name not in entries:
        hint = nearest_name_hint(name, map(str, entries) if isinstance(entries, dict) else [])
        raise UserError(f"{'.'.join(parts)}: the study's {section} have no {name!r}. {hint}")
    key, _, inner = key.partition(".")
    is_folder = key in _MODEL_KEYS and os.path.isdir(os.path.expanduser(str(value)))
    # The command's paths start from where it is given, and not from the study file.
    if (is_folder and value not in entries) or (section == "data" and key in PATH_KEYS):
        value = located(value, Path())
    change = {section: {name: {key: {inner: value} if inner else value}}}
    return dict(_merged(content, change))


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
