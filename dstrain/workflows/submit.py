"""`dstrain train --slurm`: check all that can be checked here, then queue the job."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dstrain.cluster.site import Site
from dstrain.cluster.submission import Submission, queued_jobs
from dstrain.config.arguments import command_line
from dstrain.config.recipe import as_yaml
from dstrain.config.shipped import shipped_names
from dstrain.errors import UserError
from dstrain.messages import log
from dstrain.runs import SUBMITTED_NAME, RunFolder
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
    copies, folder = {}, run.path / SUBMITTED_NAME
    if str(recipe) not in shipped_names("recipes", ".yaml"):
        recipe, overrides = folder / f"{request.recipe_name}.yaml", {}
        copies[recipe] = as_yaml(request.recipe)
    if request.ds_config and str(request.ds_config) not in shipped_names("ds_configs", ".json"):
        flags = {**flags, "ds_config": folder / f"{Path(request.ds_config).stem}.json"}
        copies[flags["ds_config"]] = Path(request.ds_config).read_text("utf-8")
    lines = [shlex.join(["mkdir", "-p", str(folder)])] * bool(copies)
    lines += [f"printf %s {shlex.quote(copies[path])} >{shlex.quote(str(path))}" for path in copies]
    site, output = site.model_copy(update={"setup": (*site.setup, *lines)}), run.path / "slurm.log"
    arguments = command_line("train", [recipe], flags, overrides)
    submission = Submission.of(site, arguments, run.path.name, output)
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
