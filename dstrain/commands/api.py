"""The public functions' front door: what the parser and `main` do for the commands."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import Any, get_args, get_origin

from dstrain.base.errors import UserError, as_user_error, nearest_name_hint

# The classes whose fields a function's `**keywords` are.
_KEYWORDS = {
    "options": "dstrain.decoding.options:SearchOptions",
    "search_options": "dstrain.decoding.options:SearchOptions",
    "corpus": "dstrain.studies.corpus:Corpus",
    "filter_options": "dstrain.data.filters:Filters",
}


def public(name: str, target: Any) -> Any:
    """The function, or the class with its methods, raising `UserError` for a wrong call."""
    if inspect.isclass(target):
        methods: dict[str, Any] = {"__doc__": target.__doc__}
        for key, method in vars(target).items():
            if isinstance(method, classmethod):
                methods[key] = classmethod(_checked(f"{name}.{key}", method.__func__))
            elif inspect.isfunction(method) and not key.startswith("_"):
                methods[key] = _checked(f"{name}.{key}", method)
        made: Any = type(name, (target,), methods)
    else:
        made = _checked(name, target)
    # Where pickle, and so multiprocessing, looks for it.
    made.__module__, made.__name__, made.__qualname__ = "dstrain", name, name
    return made


def _checked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function, eval_str=True)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        known = _parameters(signature)
        if unknown := keywords.keys() - known.keys():
            hint = nearest_name_hint(min(unknown), known.keys() - {"self", "cls"})
            raise UserError(f"dstrain.{name} has no option {min(unknown)}. {hint}")
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise UserError(f"dstrain.{name}: {error}. See help(dstrain.{name}).") from error
        given = dict(zip(signature.parameters, arguments, strict=False)) | keywords
        values = {
            key: _converted(name, known[key], value)
            for key, value in given.items()
            # None stands for a flag that is not given.
            if value is not None or known[key].default is inspect.Parameter.empty
        }
        try:
            return function(**values)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise as_user_error(error) from error

    return call


def _parameters(signature: inspect.Signature) -> dict[str, inspect.Parameter]:
    found = dict(signature.parameters)
    for key in found.keys() & _KEYWORDS.keys():
        del found[key]
        found = dict(inspect.signature(resolve_name(_KEYWORDS[key])).parameters) | found
    return found


def _converted(function: str, parameter: inspect.Parameter, value: Any) -> Any:
    kind = parameter.annotation
    choices = get_args(kind) if get_origin(kind) is UnionType else [kind]
    if kind is parameter.empty or (type(value) in choices and parameter.name not in _FROM_WORDS):
        return value
    from pydantic import ValidationError  # Slow to import, and most calls are plainly right.

    try:
        value = _plain(value)
        if parameter.name in _FROM_WORDS and not isinstance(value, Mapping):
            words = value if isinstance(value, list) else [value]
            value = _FROM_WORDS[parameter.name](list(map(str, words)))
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        # Only types are named: a value may be a whole corpus, or a URL with a password.
        problem = max(error.errors(), key=lambda each: len(each["loc"]))
        raise UserError(
            f"dstrain.{function}: {parameter.name} cannot take this "
            f"{type(problem['input']).__name__}: {problem['msg']}. See help(dstrain.{function})."
        ) from None


def _plain(value: Any) -> Any:
    """A list for any other collection or generator, and a `Path` for any other path."""
    if isinstance(value, os.PathLike):
        return Path(os.fsdecode(value))
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_plain(each) for each in value]
    return value


@cache
def _adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # pydantic would check an Iterable only as it is read, and take a string for one.
    kind = Sequence[str] if annotation == Iterable[str] else annotation
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))


def _by_language(words: list[str]) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for word in words:
        language, _, path = word.partition("=")
        if not path:
            raise UserError(f"{word} names no language. Write LANG=PATH.")
        paths.setdefault(language, []).append(os.path.expanduser(path))
    return paths


# These options may be given in the command line's words.
_FROM_WORDS: dict[str, Callable[[list[str]], Any]] = {
    "mono": _by_language,
    "texts": _by_language,
    "overrides": lambda words: resolve_name("dstrain.config.recipe:parse_overrides")(words),
    "devices": lambda words: ",".join(words).split(",") if words else [],
}
