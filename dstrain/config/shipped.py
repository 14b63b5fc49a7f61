"""Finding the files that ship with dstrain."""

from pathlib import Path

from dstrain.base.errors import UserError, nearest_name_hint

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped_folder(name: str) -> Path:
    """A wheel holds these folders inside the package; a checkout holds some beside it."""
    inside = _PACKAGE / name
    return inside if inside.is_dir() else _PACKAGE.parent / name


def shipped_names(folder: str, suffix: str) -> list[str]:
    return sorted(path.stem for path in shipped_folder(folder).glob(f"*{suffix}"))


def find_file(name: str | Path, kind: str, folder: str, suffix: str, base: Path = Path()) -> Path:
    """A shipped file by its bare name, or the user's own by its path from `base`."""
    names = shipped_names(folder, suffix)
    if str(name) in names:
        return shipped_folder(folder) / f"{name}{suffix}"
    if (base / name).is_file():
        return base / name
    hint = nearest_name_hint(Path(name).stem, names)
    raise UserError(f"{name} is neither a file nor a shipped {kind}. {hint}")
