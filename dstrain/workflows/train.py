"""`dstrain train`: here, on `--nproc` ranks, or as one rank of a launcher's job."""

import json
import logging
import os
import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from dstrain.cluster.local import exit_with_parent, launcher_seconds, run_ranks
from dstrain.cluster.signals import stop_requests
from dstrain.config.recipe import flatten, load_recipe
from dstrain.errors import RanksFailed, UserError
from dstrain.messages import log
from dstrain.runs import RunFolder
from dstrain.variables import STARTED_AT

MAX_NPROC = 256


def train(
    recipe: str | Path,
    *,
    data: str | Path,
    out: str | Path,
    ds_config: str | Path | None = None,
    nproc: int | None = None,
    init: str | Path | None = None,
    init_encoder: str | Path | None = None,
    init_decoder: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train, or resume, the run in `out`, and return its summary.

    `overrides` maps recipe keys to values.
    """
    started_at = float(os.environ.get(STARTED_AT, time.time() - launcher_seconds()))
    settings = load_recipe(recipe, overrides)
    if init and (init_encoder or init_decoder):
        raise UserError(
            "--init starts both stacks. Remove it, or --init-encoder and --init-decoder."
        )
    stacks = {"encoder": init or init_encoder, "decoder": init or init_decoder}
    parents = {stack: path for stack, path in stacks.items() if path}
    if nproc is not None and not 1 <= nproc <= MAX_NPROC:
        raise UserError(f"--nproc must be from 1 to {MAX_NPROC}.")
    if nproc is not None and nproc > 1:
        if "RANK" in os.environ:
            raise UserError("A launcher has already started the ranks. Remove --nproc.")
        flags = {"data": data, "out": out, "ds-config": ds_config}
        flags |= {f"init-{stack}": path for stack, path in parents.items()}
        arguments = [
            "train",
            str(recipe),
            *(f"--{name}={value}" for name, value in flags.items() if value),
        ]
        arguments += [_as_argument(key, value) for key, value in flatten(overrides or {}).items()]
        if status := run_ranks(arguments, nproc, started_at):
            raise RanksFailed(status)
        return RunFolder(out).read("summary") or {}

    exit_with_parent()
    if os.environ.get("RANK", "0") != "0":
        log.setLevel(logging.ERROR)
    # DeepSpeed prints its notes to stdout, which is for results.
    with stop_requests() as is_interrupted, redirect_stdout(sys.stderr):
        # These import torch, which a mistake in the arguments should not wait for.
        from dstrain.distributed import join_ranks
        from dstrain.training.session import Request, run_training

        request = Request(Path(recipe).stem, settings, data, out, ds_config, parents, started_at)
        return run_training(request, join_ranks(), is_interrupted)


def _as_argument(key: str, value: Any) -> str:
    return f"{key}={value if isinstance(value, str) else json.dumps(value)}"
