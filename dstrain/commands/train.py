"""`dstrain train`: here, on `--nproc` ranks, as one rank of a launcher's job, or through Slurm."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.variables import STARTED_AT
from dstrain.cluster.job import as_rank, starts_ranks
from dstrain.cluster.site import Site
from dstrain.config.arguments import command_line
from dstrain.config.recipe import Described, as_yaml, load_recipe
from dstrain.runs.folder import RunFolder
from dstrain.runtime.local import launcher_seconds, run_ranks


def train(
    recipe: Described,
    *,
    data: Paths,
    out: str | Path,
    ds_config: str | Path | None = None,
    nproc: int | None = None,
    init: str | Path | None = None,
    init_encoder: str | Path | None = None,
    init_decoder: str | Path | None = None,
    slurm: str | Path | None = None,
    dry_run: bool = False,
    profile: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train, or resume, the run in `out`, and return its summary.

    `overrides` maps recipe keys to values. With `slurm`, the result has the `job` and its `log`,
    or in a dry run the `script`.
    """
    started_at = float(os.environ.get(STARTED_AT, time.time() - launcher_seconds()))
    site = Site.load(slurm) if slurm else None
    overrides = {**(site.recipe_overrides() if site else {}), **(overrides or {})}
    settings, corpora = load_recipe(recipe, overrides), as_list(data)
    if not corpora:
        raise UserError("Give --data a prepared corpus.")
    if init and (init_encoder or init_decoder):
        raise UserError(
            "--init starts both stacks. Remove it, or --init-encoder and --init-decoder."
        )
    if site and nproc:
        raise UserError("With --slurm, the site file sets the ranks. Remove --nproc.")
    if dry_run and not site:
        raise UserError("--dry-run shows what --slurm would submit. Add --slurm, or remove it.")
    stacks = {"encoder": init or init_encoder, "decoder": init or init_decoder}
    parents = {stack: path for stack, path in stacks.items() if path}
    name: str | Path = "recipe" if isinstance(recipe, Mapping) else recipe
    fields = Path(name).stem, settings, corpora, out, ds_config, parents, started_at, profile
    flags = {"data": corpora, "out": out, "ds_config": ds_config, "profile": profile}
    flags |= {f"init_{stack}": path for stack, path in parents.items()}
    if site:
        from dstrain.commands.submit import submit_training
        from dstrain.training.request import Request

        return submit_training(Request(*fields), name, flags, overrides, site, dry_run)
    if starts_ranks(nproc):
        with TemporaryDirectory() as folder:
            if isinstance(recipe, Mapping):
                (name := Path(folder, "recipe.yaml")).write_text(as_yaml(settings), "utf-8")
            run_ranks(command_line("train", [name], flags, overrides), nproc or 1, started_at)
        return RunFolder(out).result()
    with as_rank() as (ranks, signals):
        from dstrain.training.assembly import run_training
        from dstrain.training.request import Request

        return run_training(Request(*fields), ranks, signals.should_stop)
