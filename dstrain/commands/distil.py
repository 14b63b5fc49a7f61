"""`dstrain distil`: a teacher's translations, or back-translations, as a new prepared corpus."""

from pathlib import Path
from typing import Any

from dstrain.base.files import Paths, as_list
from dstrain.cluster.job import as_rank, starts_ranks
from dstrain.config.arguments import command_line
from dstrain.data.manifest import Manifest
from dstrain.data.prepared import PreparedCorpus
from dstrain.runtime.local import run_ranks


def distil(
    run: Paths,
    *,
    data: str | Path,
    out: str | Path,
    split: str | None = None,
    src: str | None = None,
    tgt: str | None = None,
    tag: str | None = None,
    nproc: int | None = None,
    precision: str = "fp32",
    overwrite: bool = False,
    **search_options: Any,
) -> Manifest:
    """Translate a split of `data` into the corpus `out`. Also takes `SearchOptions`.

    `tag` begins each source. Back-translated ones get `<bt>`, unless it is the empty string.
    """
    if starts_ranks(nproc):
        flags: dict[str, Any] = {"data": data, "out": out, "split": split, "precision": precision}
        flags |= search_options | {"src": src, "tgt": tgt, "tag": tag, "overwrite": overwrite}
        run_ranks(command_line("distil", as_list(run), flags), nproc or 1)
    else:
        with as_rank() as (ranks, signals):
            from dstrain.commands.distillation import Assignment, Distillation

            with ranks.together():
                asked = Assignment(data, split, src, tgt, tag)
                job = Distillation(as_list(run), asked, precision, search_options, ranks)
            job.write(Path(out), overwrite, signals)
    return PreparedCorpus(out).manifest
