"""A study as Slurm jobs with dependencies, and a last job that writes the report."""

from dstrain.base.errors import UserError
from dstrain.base.variables import NATIVE_ONLY
from dstrain.cluster.site import Site
from dstrain.cluster.slurm import slurm_command
from dstrain.cluster.submission import Submission
from dstrain.studies.folder import Record, Runner, StudyFolder
from dstrain.studies.schema import Needs


def submissions(folder: StudyFolder, record: Record, site: Site) -> dict[str, Submission]:
    """For each job that is not done. Imports are not jobs of Slurm's."""
    pending = {}
    for job in record.jobs.values():
        if job.kind != "import" and not folder.is_done(job):
            resources, name = _resources(site, job.needs), f"{record.name}: {job.name}"
            pending[job.id] = Submission.of(resources, job.arguments, name, folder.log(job))
    return pending


def _resources(site: Site, needs: Needs) -> Site:
    changes: dict[str, object] = {"setup": (*site.setup, f"export {NATIVE_ONLY}=1")}
    if needs.unit == "node":
        return site.model_copy(update=changes | {"nodes": needs.amount})
    has_gpus = needs.unit == "gpu" and site.gpus_per_node > 0
    if has_gpus and needs.amount > site.gpus_per_node:
        raise UserError(
            f"A stage needs {needs}, but the site has {site.gpus_per_node} on a node. "
            "Have it ask for nodes."
        )
    gpus = needs.amount if has_gpus else 0
    changes |= {"nodes": 1, "ranks_per_node": needs.amount, "gpus_per_node": gpus}
    if needs.unit == "cpu":
        changes["partition"] = site.cpu_partition or site.partition
    return site.model_copy(update=changes)


def submit(folder: StudyFolder, record: Record, site: Site) -> None:
    """All of the jobs, or none."""
    pending = submissions(folder, record, site)
    arguments = ["report", str(folder.path), "--check"]
    log = folder.path / "logs" / "report.log"
    report = Submission.of(_resources(site, Needs("cpu")), arguments, f"{record.name}: report", log)
    kinds = {(record.jobs[key].kind, record.jobs[key].needs): each for key, each in pending.items()}
    for submission in (*kinds.values(), report):
        submission.check()
    queued: dict[str, str] = {}
    try:
        for key, submission in pending.items():
            job = record.jobs[key]
            after = [queued[parent] for parent in job.after if parent in queued]
            # Nothing starts before the record says what is queued.
            job.slurm_job = queued[key] = submission.submit(after, is_held=not after)
        queued["report"] = report.submit(list(queued.values()), True, however_they_end=True)
        record.runner = Runner(report_job=queued["report"])
        record.write(folder.path)
        first = [key for key in pending if not pending.keys() & record.jobs[key].after]
        Submission.release([queued[key] for key in (*first, "report")])
    except BaseException:
        if queued:
            slurm_command("scancel", *queued.values())
        raise
