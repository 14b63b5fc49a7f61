"""A study's jobs as they are gathered, each after those that it depends on."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dstrain.config.arguments import command_line
from dstrain.studies.folder import Job, Kind, StudyFolder
from dstrain.studies.schema import Needs

_CPU = Needs("cpu")
_HOMES = {"train": "runs", "import": "models", "average": "models"}


class Jobs(dict[str, Job]):
    """By identity, so stages with the same one are one job."""

    def __init__(self, folder: StudyFolder) -> None:
        self.root = folder.path

    def add(
        self,
        kind: Kind,
        identity: str,
        name: str,
        words: Iterable[object],
        flags: Mapping[str, Any],
        after: Iterable[Job] = (),
        needs: Needs = _CPU,
        folder: str | None = None,
    ) -> Job:
        """Unless its `folder` is known, the command gets one as `--out`."""
        if not folder:
            folder = self._place(_HOMES.get(kind, "data"), name, identity)
            flags = {**flags, "out": self.root / folder}
        job = Job(
            id=identity,
            name=name,
            kind=kind,
            folder=folder,
            after=list(dict.fromkeys(each.id for each in after)),
            needs=needs,
            arguments=command_line(kind, words, flags),
        )
        return self.setdefault(identity, job)

    def path(self, job: Job) -> Path:
        return self.root / job.folder

    def _place(self, home: str, name: str, identity: str) -> str:
        """A stage that has only been renamed keeps its folder."""
        earlier = next((self.root / home).glob(f"[!.]*-{identity}"), None)
        readable = re.sub(r"[^\w.=]+", "-", name).strip("-.")[:60] or home
        return f"{home}/{earlier.name if earlier else f'{readable}-{identity}'}"
