"""`dstrain study`: run what is missing, here or on Slurm, and report."""

import uuid
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import is_copy, place_of, staged
from dstrain.base.messages import log
from dstrain.base.parallel import in_new_process
from dstrain.cluster.site import Site
from dstrain.config.recipe import Described
from dstrain.evaluation.segmenter import segment
from dstrain.studies import control, queue
from dstrain.studies.corpus import Corpus
from dstrain.studies.folder import Record, Runner, StudyFolder
from dstrain.studies.graph import Graph
from dstrain.studies.local import LocalRunner
from dstrain.studies.sender import StudySender
from dstrain.tracking.address import how_to_follow
from dstrain.tracking.mirror import Mirror


def study(
    study: Described,
    *,
    out: str | Path,
    slurm: str | Path | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    tokenizer: str | None = None,
    segmenter: str | None = None,
    wat: bool | None = None,
    send_text: bool = False,
    overrides: Mapping[str, Any] | None = None,
    **corpus: Any,
) -> dict[str, Any]:
    """Returns the `stages` and, unless Slurm runs them, the report's `rows` and `table`.

    `corpus` is given as to `prepare`. If a stage fails, the rest run and are reported, and then
    an error is raised.
    """
    if jobs is not None and jobs < 1:
        raise UserError("--jobs must be 1 or more.")
    if jobs and slurm:
        raise UserError("--jobs is for this machine, and Slurm runs all that it can. Remove one.")
    site, folder = Site.load(slurm) if slurm else None, StudyFolder(out)
    overrides = {**(site.recipe_overrides() if site else {}), **(overrides or {})}
    scoring = {"tokenizer": tokenizer, "segmenter": segmenter, "wat": wat}
    graph = Graph(study, Corpus(**corpus), folder, overrides, scoring)
    record = graph.record
    record.sends_text = send_text
    folder.refuse_foreign()
    if dry_run:
        done = {job.id for job in record.jobs.values() if folder.is_done(job)}
        states = {key: ("done" if key in done else "to run", "") for key in record.jobs}
        pending = queue.submissions(folder, record, site).values() if site else []
        scripts = [submission.as_shell() for submission in pending]
        return {"stages": control.describe(folder, record, states), "scripts": scripts}
    if segmenter and not site:
        segment(segmenter, ["1"])
    with started(graph, folder):
        run_imports(graph, folder)
        if site:
            queue.submit(folder, record, site)
            log.info("Submitted. A last job writes the report. %s", how_to_follow(out, True))
            return {"stages": control.status(out)}
        mirror = Mirror(StudySender(folder).send) if record.experiment else None
        try:
            run_here(graph, folder, at_once=jobs)
        finally:
            if mirror:
                mirror.close()
        # Its plotting library is slow to import, and `plan` and Slurm submissions need none.
        from dstrain.studies.report.command import send, write_report

        result = write_report(out)
        send(out)
    control.raise_if_incomplete(folder, result["table"])
    return result | {"stages": control.status(out)}


@contextmanager
def started(graph: Graph, folder: StudyFolder) -> Iterator[None]:
    """Hold the folder, with the study's record and recipes in it."""
    with folder.claimed():
        earlier = Record.read(folder.path)
        if earlier and (live := control.live_slurm_jobs(earlier)):
            raise UserError(
                f"{len(live)} jobs of this study are still in Slurm's queue. Wait for them, or "
                "use `dstrain cancel`."
            )
        if earlier and earlier.place and is_copy(folder.path, earlier.place):
            earlier = None
        graph.record.id = earlier.id if earlier else uuid.uuid4().hex
        graph.record.place = place_of(folder.path)
        graph.record.write(folder.path)
        (folder.path / "logs").mkdir(exist_ok=True)
        for path, text in graph.copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with staged(path) as staging:
                staging.write_text(text, "utf-8")
        yield


def run_imports(graph: Graph, folder: StudyFolder) -> None:
    for key, source in graph.imports.items():
        if not folder.is_done(job := graph.record.jobs[key]):
            log.info("Importing %s.", job.name)
            # So that this process does not hold a model's memory for the length of the study.
            in_new_process(source.write, folder.path / job.folder)


def run_here(
    graph: Graph,
    folder: StudyFolder,
    kinds: Container[str] | None = None,
    at_once: int | None = None,
) -> None:
    graph.record.runner = control.this_process()
    try:
        LocalRunner(folder, graph.record, kinds, at_once).run()
    finally:
        graph.record.runner = Runner()
        graph.record.write(folder.path)
