"""What the run folders of each compared system hold."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dstrain.config.recipe import flatten
from dstrain.config.schema import Recipe
from dstrain.runs import RunFolder, is_of_one_model
from dstrain.studies.control import job_states
from dstrain.studies.folder import StudyFolder

# Scores on these are reported, the first that there is.
_SPLITS = ("test", "devtest", "dev")
_RUN_STATES = {
    "FINISHED": "finished",
    "RUNNING": "running",
    "KILLED": "stopped",
    "FAILED": "failed",
}


class Run:
    """`evaluation` names the one to report; by default it is the newest of the present model."""

    def __init__(self, folder: RunFolder, evaluation: str | None = None) -> None:
        self.folder = folder
        self.record = folder.read("run") or {}
        self.summary = folder.read("summary") or {}
        self.usage = self.summary or folder.read("usage") or {}
        self.validations = [line for line in folder.read_validations() if "dev_bleu" in line]
        self.scores: dict[str, Any] = {}
        self.split = self.test_set = ""
        self.prefix = Path()
        for path, found in folder.read_evaluations().items():
            is_current = found["model"]["step"] == self.summary.get("best_step")
            is_own = is_of_one_model(found) and (is_current or not self.summary)
            if path.name == evaluation or (evaluation is None and is_own):
                split = next(name for name in _SPLITS if name in found["splits"])
                # A later look at dev alone does not displace the test scores.
                if _SPLITS.index(split) <= _SPLITS.index(self.split or "dev"):
                    self.split, self.scores, self.prefix = (
                        split,
                        found["splits"][split],
                        path / split,
                    )
                    self.test_set, self._evaluation = found["test_sets"][split], found

    def inherited(self, figure: str) -> float:
        """Of the runs that this one started from."""
        ancestors = self.record.get("parents", {}).get("usage", {})
        return float(sum(usage[figure] for usage in ancestors.values()))

    @cached_property
    def rates(self) -> dict[str, Any]:
        if self.summary:
            return self.summary
        return next((x for x in reversed(self.folder.read_metrics()[0]) if "loss" in x), {})

    @property
    def hardware(self) -> str:
        found = self.record["hardware"]
        return (
            f"{found['world_size']} x {found['device']}, {found['threads_per_rank']} threads each"
        )

    def settings(self) -> dict[str, Any]:
        record = self.record
        described = Recipe.model_validate(record["recipe"]).model_dump(mode="json", exclude={"log"})
        described |= {"recipe": record["recipe_name"], "engine": record["engine"]}
        described["init"] = {
            key: Path(path).name for key, path in record["parents"]["paths"].items()
        }
        described["corpus"] = Path(record["data"]["location"]).name
        described["search"] = self._evaluation["search"] if self.scores else {}
        return flatten(described)


@dataclass
class System:
    name: str
    runs: list[Run]
    status: str
    note: str = ""
    paper_bleu: float | None = None


def read_systems(found: Sequence[RunFolder | StudyFolder]) -> list[System]:
    common = os.path.commonpath([each.path.parent for each in found])
    systems: list[System] = []
    language_models: list[System] = []
    for each in found:
        name = os.path.relpath(each.path, common)
        if isinstance(each, StudyFolder):
            systems += _of_study(each, f"{name}: " * (len(found) > 1))
            continue
        system = System(name, [run := Run(each)], _RUN_STATES[each.status()])
        translates = run.record["recipe"]["model"]["decoder_layers"] > 0
        (systems if translates else language_models).append(system)
    # A language model's hours are in the rows of those that start from it.
    return systems or language_models


def _of_study(folder: StudyFolder, prefix: str) -> list[System]:
    record = folder.read()
    states, systems = job_states(folder, record), []
    for compared in record.systems:
        runs = [Run(folder.run(record.jobs[run]), evaluation) for run, evaluation in compared.jobs]
        ours = (states[job] for pair in compared.jobs for job in pair)
        status, note = next((state for state in ours if state[0] != "done"), ("finished", ""))
        started = [run for run in runs if run.record]
        systems.append(System(prefix + compared.name, started, status, note, compared.paper_bleu))
    return systems
