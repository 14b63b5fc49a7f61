"""`dstrain filter`: a corpus without the pairs that trained models find unsound."""

from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.cluster.job import as_rank, starts_ranks
from dstrain.config.arguments import command_line
from dstrain.data.manifest import Manifest
from dstrain.data.prepared import PreparedCorpus
from dstrain.runtime.local import run_ranks


def filter(
    run: Paths,
    *,
    data: str | Path,
    out: str | Path,
    keep: float | None = None,
    nproc: int | None = None,
    precision: str = "fp32",
    overwrite: bool = False,
) -> Manifest:
    """Write the sound training pairs of `data` to `out`; or, with `keep`, that share of them."""
    if keep is not None and not 0 < keep <= 1:
        raise UserError(f"--keep is a share, above 0 and at most 1, not {keep}.")
    if starts_ranks(nproc):
        flags = {"data": data, "out": out, "keep": keep, "precision": precision}
        run_ranks(
            command_line("filter", as_list(run), flags | {"overwrite": overwrite}), nproc or 1
        )
    else:
        with as_rank() as (ranks, signals):
            from dstrain.commands.filtering import Filtering

            with ranks.together():
                job = Filtering(as_list(run), data, keep, precision, ranks)
            job.write(Path(out), overwrite, signals)
    return PreparedCorpus(out).manifest
