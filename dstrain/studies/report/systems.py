"""The systems of a report: each run that stands alone, and those that a study names."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dstrain.base.files import digest
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import RunRecord
from dstrain.studies.control import job_states
from dstrain.studies.folder import WITH_PIECES_OF, Job, Record, StudyFolder
from dstrain.studies.report.results import HeldOut, OpenCorpus, Result, Run, stored_model

_FLAGS_OF_DEV_TEXT = ("--src=", "--tgt=", "--dev=", "--aspec=", "--columns=")


@dataclass
class System:
    name: str
    runs: list[Result]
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
    names = {Path(job.folder).name: job.name for job in record.jobs.values()}
    first_searches: dict[str, str] = {}
    for compared in record.systems:
        evaluations = defaultdict(list)
        for key, evaluation in compared.jobs:
            evaluations[key].append(evaluation)
        runs = [
            result
            for key, own in evaluations.items()
            if (result := _result(folder, record, record.jobs[key], open_corpus, own))
        ]
        for score in (score for run in runs for score in run.scores):
            # Where its systems differ in search, that is what the study compares.
            score.asked = first_searches.setdefault(score.search_kind, score.search)
            name = names.get(Path(score.evaluation.data).name, "")
            score.corpus = name.partition(WITH_PIECES_OF)[0]
        ours = (states[job] for pair in compared.jobs for job in pair)
        status, note = next((state for state in ours if state[0] != "done"), ("finished", ""))
        systems.append(System(prefix + compared.name, runs, status, note, compared.paper_bleu))
    return systems


def _result(
    folder: StudyFolder, record: Record, job: Job, open_corpus: OpenCorpus, evaluations: list[str]
) -> Result | None:
    result: Result
    if job.kind != "train" and folder.is_done(job):
        result = Result.of_model(folder.run(job), open_corpus, evaluations)
    elif started := RunRecord.read(folder.path / job.folder):
        words = [word for key in job.after[:1] for word in record.jobs[key].arguments]
        dev_text = [word for word in words if word.startswith(_FLAGS_OF_DEV_TEXT)]
        dev_name = digest([str(folder.path), dev_text or job.after[0]])
        result = Run(folder.run(job), started, open_corpus, evaluations, dev_name)
    else:
        return None
    # A student's weights do not record its teachers, yet it owes them its data.
    distillations = (each for each in record.ancestors(job) if each.kind == "distil")
    for teacher in (record.jobs[key] for each in distillations for key in each.after[1:]):
        if folder.is_done(teacher):
            _, usage, origins = stored_model(folder.path / teacher.folder)
            result.ancestors = usage | result.ancestors
            result.origins += [each for each in origins if each not in result.origins]
    return result
