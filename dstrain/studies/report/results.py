"""What the run folders of each compared system hold."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.config.recipe import flatten
from dstrain.config.schema import Recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.runs.folder import RunFolder, is_of_one_model
from dstrain.studies.control import job_states
from dstrain.studies.folder import StudyFolder

_RUN_STATES = {
    "FINISHED": "finished",
    "RUNNING": "running",
    "KILLED": "stopped",
    "FAILED": "failed",
}


class HeldOut:
    """What a corpus that is still on this machine tells of its dev and test sets."""

    def __init__(self, location: Path) -> None:
        # The digest of each split's text, by the fingerprint of its pieces; overlap by that digest.
        self.texts: dict[str, str] = {}
        self.overlaps: dict[str, int] = {}
        with suppress(UserError, OSError):
            manifest = (corpus := PreparedCorpus(location)).manifest
            for split in manifest.held_out:
                sides = list(zip(*corpus.lines(split), strict=True))
                self.texts[manifest.fingerprint(split)] = digest(sides)
                count = manifest.counts.get(split, {}).get("also_in_train", 0)
                self.overlaps |= dict.fromkeys([digest(sides), digest(sides[::-1])], count)


@dataclass
class Score:
    """One split of one evaluation."""

    run: "Run"
    folder: Path
    evaluation: dict[str, Any]
    split: str

    def __post_init__(self) -> None:
        self.name = self.split.removeprefix("test.")
        self.figures: dict[str, Any] = self.evaluation["splits"][self.split]
        self.text: str = self.evaluation["test_sets"][self.split]
        # A record that does not say is of whole lines.
        self.options = {"whole_lines": True} | self.evaluation["search"]
        self.is_mask_predict = "iterations" in self.options
        self.search = " ".join(f"{key}={self.options[key]}" for key in sorted(self.options))
        # The search that this one stands for in a comparison.
        self.asked = self.search

    def file(self, kind: str) -> Path:
        return self.folder / f"{self.split}.{kind}"

    @property
    def also_in_train(self) -> int:
        corpora = [*self.run.corpora, self.run.open_corpus(self.evaluation["data"])]
        counts = [corpus.overlaps.get(self.text, 0) for corpus in corpora]
        return int(max(self.figures.get("also_in_train", 0), *counts))


class Run:
    """`evaluation` names the one to report; by default, all of the present model are."""

    def __init__(
        self,
        folder: RunFolder,
        open_corpus: Callable[[str], HeldOut],
        evaluation: str | None = None,
        study: str | None = None,
    ) -> None:
        self.folder, self.open_corpus, self._study = folder, open_corpus, study
        self.record = folder.read("run") or {}
        self.summary = folder.read("summary") or {}
        self.usage = self.summary or folder.read("usage") or {}
        self.validations = [line for line in folder.read_validations() if "dev_bleu" in line]
        seen = max((line["dev_bleu"] for line in self.validations), default=None)
        self.dev_bleu: float | None = self.summary.get("dev_bleu", seen)
        self.scores: list[Score] = []
        for path, found in folder.read_evaluations().items():
            is_current = found["model"]["step"] == self.summary.get("best_step")
            is_own = is_of_one_model(found) and (is_current or not self.summary)
            if path.name == evaluation or (evaluation is None and is_own):
                self.scores += [Score(self, path, found, split) for split in found["splits"]]

    @property
    def corpora(self) -> list[HeldOut]:
        return list(map(self.open_corpus, self.record["data"]["location"].split(" + ")))

    @property
    def dev_set_names(self) -> set[str]:
        """Runs that share any have one dev set, though their vocabularies cut it differently."""
        pieces = self.record["data"]["fingerprints"].get("data dev")
        texts = [corpus.texts.get(pieces) for corpus in self.corpora]
        return set(filter(None, [pieces, self._study, *texts]))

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
    open_corpus = cache(lambda location: HeldOut(Path(location)))
    for each in found:
        name = os.path.relpath(each.path, common)
        if isinstance(each, StudyFolder):
            systems += _of_study(each, f"{name}: " * (len(found) > 1))
            continue
        system = System(name, [run := Run(each, open_corpus)], _RUN_STATES[each.status()])
        translates = run.record["recipe"]["model"]["decoder_layers"] > 0
        (systems if translates else language_models).append(system)
    # A language model's hours are in the rows of those that start from it.
    return systems or language_models


def _of_study(folder: StudyFolder, prefix: str) -> list[System]:
    record = folder.read()
    states, systems = job_states(folder, record), []
    # The study may have been moved since its runs noted where their data is.
    open_corpus = cache(lambda location: HeldOut(folder.path / "data" / Path(location).name))
    first_searches: dict[bool, str] = {}
    for compared in record.systems:
        runs = [
            Run(folder.run(record.jobs[run]), open_corpus, evaluation, str(folder.path))
            for run, evaluation in compared.jobs
        ]
        for score in (score for run in runs for score in run.scores):
            # Where its systems differ in search, that is what the study compares.
            score.asked = first_searches.setdefault(score.is_mask_predict, score.search)
        ours = (states[job] for pair in compared.jobs for job in pair)
        status, note = next((state for state in ours if state[0] != "done"), ("finished", ""))
        started = [run for run in runs if run.record]
        systems.append(System(prefix + compared.name, started, status, note, compared.paper_bleu))
    return systems
