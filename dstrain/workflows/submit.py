"""`dstrain train --slurm`: check all that can be checked here, then queue the job."""

from collections.abc import Sequence
from typing import Any

from dstrain.cluster.site import Site
from dstrain.cluster.submission import Submission, queued_jobs
from dstrain.errors import UserError
from dstrain.messages import log
from dstrain.runs import RunFolder
from dstrain.training.request import Request


def submit_training(
    request: Request, arguments: Sequence[str], site: Site, dry_run: bool
) -> dict[str, Any]:
    run = RunFolder(request.out)
    output = run.path / "slurm.log"
    submission = Submission.of(site, arguments, run.path.name, output)
    is_finished = request.check()
    if dry_run:
        return {"script": submission.as_shell()}
    if is_finished:
        log.info("%s has already finished. Raise a limit to train it further.", run.path)
        return run.read("summary") or {}
    submission.check()
    with run.claimed():
        if (earlier := (run.read("slurm") or {}).get("job")) in queued_jobs():
            raise UserError(f"Job {earlier} is queued for {run.path}. Wait for it, or cancel it.")
        # Held until the folder is free, or the job could find it locked by this command.
        job = submission.submit(is_held=True)
        run.write("slurm", {"job": job})
    Submission.release([job])
    return {"job": job, "log": str(output)}
