"""Which files a file-or-folder argument stands for."""

import re
from pathlib import Path

from dstrain.base.errors import UserError

# What lies beside the text in a folder of downloads.
_COMPANION = re.compile(
    r"multistream-index|^(md5|sha\d+)sums|-(md5|sha\d+)sums|\.(md5|sha\d+|torrent)$|-rss\.xml$"
    r"|^(readme|licen[cs]e)(\.\w+)?$|^(_success|dumpstatus\.json|dataset_infos?\.json|thumbs\.db)$",
    re.IGNORECASE,
)


def input_files(path: Path) -> list[Path]:
    """The file itself, or a folder's files at any depth, with part 2 before part 10."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Give a dump, a text file or a folder of them.")
    files = [
        file
        for file in path.rglob("*")
        if not file.is_dir()
        and not _COMPANION.search(file.name)
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise UserError(f"{path} holds no dump or text file. Give a folder that does.")
    return sorted(files, key=lambda file: (_numbers_by_value(file.as_posix()), file))


def _numbers_by_value(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
