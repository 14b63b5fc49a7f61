"""`dstrain train --slurm`: check all that can be checked here, then queue the job."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import digest
from dstrain.base.messages import log
from dstrain.base.variables import DATA_URLS
from dstrain.cluster.site import Site
from dstrain.cluster.submission import Submission, queued_jobs
from dstrain.config.arguments import command_line
from dstrain.config.recipe import as_yaml
from dstrain.config.shipped import shipped_names
from dstrain.data.storage import is_url, without_secrets
from dstrain.runs.folder import SUBMITTED_NAME, RunFolder
from dstrain.runs.records import Submitted
from dstrain.training.request import Request


def submit_training(
    request: Request,
    recipe: str | Path,
    flags: Mapping[str, Any],
    overrides: Mapping[str, Any],
    site: Site,
    dry_run: bool,
) -> dict[str, Any]:
    run, is_finished = RunFolder(request.out), request.check()
    # The script carries the user's own files, which may change while the job is in the queue.
    lines = []

    def carried(name: str, text: str) -> Path:
        path = run.path / SUBMITTED_NAME / digest(text) / name
        lines.append(shlex.join(["mkdir", "-p", str(path.parent)]))
        lines.append(f"printf %s {shlex.quote(text)} >{shlex.quote(str(path))}")
        return path

    flags = {**flags, "data": list(map(without_secrets, request.data))}
    secrets = [str(each) for each in request.data if is_url(each) and re.search("[@?]", str(each))]
    if str(recipe) not in shipped_names("recipes", ".yaml"):
        recipe, overrides = carried(f"{request.recipe_name}.yaml", as_yaml(request.recipe)), {}
    if request.ds_config and str(request.ds_config) not in shipped_names("ds_configs", ".json"):
        config = Path(request.ds_config)
        flags["ds_config"] = carried(f"{config.stem}.json", config.read_text("utf-8"))
    site, output = site.model_copy(update={"setup": (*site.setup, *lines)}), run.path / "slurm.log"
    arguments = command_line("train", [recipe], flags, overrides)
    submission = Submission.of(site, arguments, run.path.name, output)
    if secrets:
        submission = submission.with_variable(DATA_URLS, "\n".join(secrets))
    if dry_run:
        if secrets:
            log.info("The script holds no password. To run it, put the whole URL in %s.", DATA_URLS)
        return {"script": submission.as_shell()}
    if is_finished:
        log.info("%s has already finished. Raise a limit to train it further.", run.path)
        return run.result()
    submission.check()
    with run.claimed():
        if (last := Submitted.read(run.path)) and last.job in queued_jobs():
            raise UserError(f"Job {last.job} is queued for {run.path}. Wait for it, or cancel it.")
        # Held until the folder is free, or the job could find it locked by this command.
        job = submission.submit(is_held=True)
        Submitted(job=job).write(run.path)
    Submission.release([job])
    return {"job": job, "log": str(output)}
