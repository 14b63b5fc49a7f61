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
from dstrain.data.prepared import PreparedCorpus
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import EvaluationRecord, RunRecord, Spending, Summary, UsageRecord
from dstrain.studies.control import job_states
from dstrain.studies.folder import StudyFolder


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


class Score:
    """One split of one evaluation."""

    def __init__(self, run: "Run", folder: Path, evaluation: EvaluationRecord, split: str) -> None:
        self._run, self._folder, self.evaluation, self.split = run, folder, evaluation, split
        self.figures, self.text = evaluation.splits[split], evaluation.test_sets[split]
        # A record that does not say is of whole lines.
        options = {"whole_lines": True} | evaluation.search
        self.search_kind = "iterative" if "iterations" in options else "left to right"
        self.search = " ".join(f"{key}={options[key]}" for key in sorted(options))
        # The search that this one stands for in a comparison.
        self.asked = self.search

    def file(self, kind: str) -> Path:
        return self._folder / f"{self.split}.{kind}"

    @property
    def also_in_train(self) -> int:
        corpora = [*self._run.corpora, self._run.open_corpus(self.evaluation.data)]
        return max(self.figures.also_in_train, *(x.overlaps.get(self.text, 0) for x in corpora))


class Run:
    """`evaluation` names the one to report; by default, all of the present model are."""

    def __init__(
        self,
        folder: RunFolder,
        record: RunRecord,
        open_corpus: Callable[[str], HeldOut],
        evaluation: str | None = None,
        study: str | None = None,
    ) -> None:
        self._folder, self._study = folder, study
        self.record, self.open_corpus = record, open_corpus
        self._summary = summary = Summary.read(folder.path)
        self.usage: Spending | None = summary or UsageRecord.read(folder.path)
        # By the runs that this one started from.
        self.inherited = Spending.total(*record.parents.usage.values())
        self.total = Spending.total(self.inherited, self.usage or Spending.total())
        self.validations = folder.read_metrics(key="dev_bleu")[0]
        seen = max((line["dev_bleu"] for line in self.validations), default=None)
        self.dev_bleu = summary.dev_bleu if summary and summary.dev_bleu is not None else seen
        self.scores: list[Score] = []
        for path, found in folder.read_evaluations():
            is_current = not summary or found.model.step == summary.best_step
            if path.name == evaluation or (not evaluation and is_current and found.model.is_single):
                self.scores += [Score(self, path, found, split) for split in found.splits]

    @property
    def corpora(self) -> list[HeldOut]:
        return list(map(self.open_corpus, self.record.data.location.split(" + ")))

    @property
    def dev_set_names(self) -> set[str]:
        """Runs that share any have one dev set, though their vocabularies cut it differently."""
        pieces = self.record.data.fingerprints.get("data dev", "")
        texts = [corpus.texts.get(pieces) for corpus in self.corpora]
        return set(filter(None, [pieces, self._study, *texts]))

    @cached_property
    def rates(self) -> dict[str, Any]:
        if self._summary:
            return self._summary.as_dict()
        return next(reversed(self._folder.read_metrics(key="loss")[0]), {})

    @property
    def hardware(self) -> str:
        found = self.record.hardware
        return f"{found.world_size} x {found.device}, {found.threads_per_rank} threads each"

    def settings(self) -> dict[str, Any]:
        record = self.record
        described = record.settings.model_dump(mode="json", exclude={"log"})
        described |= {"recipe": record.recipe_name, "engine": record.engine.as_dict()}
        described["init"] = {key: Path(path).name for key, path in record.parents.paths.items()}
        return flatten(described | {"corpus": Path(record.data.location).name})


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
        elif record := RunRecord.read(each.path):
            status = each.status().lower().replace("killed", "stopped")
            system = System(name, [Run(each, record, open_corpus)], status)
            (systems if record.settings.model.decoder_layers else language_models).append(system)
    # A language model's hours are in the rows of those that start from it.
    return systems or language_models


def _of_study(folder: StudyFolder, prefix: str) -> list[System]:
    record = folder.read()
    states, systems = job_states(folder, record), []
    # The study may have been moved since its runs noted where their data is.
    open_corpus = cache(lambda location: HeldOut(folder.path / "data" / Path(location).name))
    first_searches: dict[str, str] = {}
    for compared in record.systems:
        runs = []
        for job, evaluation in compared.jobs:
            run_folder = folder.run(record.jobs[job])
            if started := RunRecord.read(run_folder.path):
                runs.append(Run(run_folder, started, open_corpus, evaluation, str(folder.path)))
        for score in (score for run in runs for score in run.scores):
            # Where its systems differ in search, that is what the study compares.
            score.asked = first_searches.setdefault(score.search_kind, score.search)
        ours = (states[job] for pair in compared.jobs for job in pair)
        status, note = next((state for state in ours if state[0] != "done"), ("finished", ""))
        systems.append(System(prefix + compared.name, runs, status, note, compared.paper_bleu))
    return systems
