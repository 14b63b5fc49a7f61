"""`dstrain average`: one model from the mean of several sets of weights."""

from collections.abc import Mapping
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.model.stored import (
    WEIGHTS_NAME,
    StoredModel,
    find_model_folder,
    read_provenance,
    refuse_differences,
)
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import Provenance, RunRecord
from dstrain.runtime.ranks import Ranks
from dstrain.training.checkpoints.files import Checkpoint, list_checkpoints
from dstrain.training.checkpoints.snapshots import Snapshots, average_into
from dstrain.training.parents import lineage


def average(
    runs: Paths, *, out: str | Path, best: int | None = None, last: int | None = None
) -> list[str]:
    """Average a run's `best` or `last` N models, or the given models. Returns what was averaged."""
    paths, out = as_list(runs), Path(out)
    if out.exists():
        raise UserError(f"{out} exists. Give --out a new folder.")
    folders = [find_model_folder(Path(path)) for path in paths]
    counts = {name: count for name, count in (("best", best), ("last", last)) if count is not None}
    if len(counts) + (len(paths) > 1) != 1 or not paths:
        raise UserError("Give one run with --best N or --last N, or several models with neither.")
    configs = [StoredModel.load(folder).config for folder in folders]
    refuse_differences(paths, configs, "be averaged", of_shape=True)
    parts: Mapping[str, Path | Checkpoint]
    if counts:
        parts = _of_run(RunFolder(folders[0].parent), *counts.popitem())
    else:
        parts = {str(folder): folder / WEIGHTS_NAME for folder in folders}
    histories = [lineage(folder) for folder in folders]
    # Without a common past, the same unit in two models has nothing in common.
    for path, history in zip(paths, histories, strict=True):
        if history and histories[0] and not history.keys() & histories[0].keys():
            raise UserError(
                f"{paths[0]} and {path} were trained apart, so their mean would not translate. "
                "Give both to `dstrain translate` as an ensemble."
            )
    model = StoredModel.load(folders[0])
    average_into(model.transformer, parts.values())
    provenance = read_provenance(folders[0]) or Provenance()
    provenance.scores, provenance.usage, provenance.averaged = {}, lineage(*folders), list(parts)
    out.parent.mkdir(parents=True, exist_ok=True)
    model.save(out, provenance)
    return list(parts)


def _of_run(run: RunFolder, choice: str, count: int) -> dict[str, Path | Checkpoint]:
    if not (record := RunRecord.read(run.path)):
        raise UserError(f"--{choice} needs a run folder, and this is a model without its run.")
    recipe = record.settings
    found = Snapshots(run, recipe).ranked(choice)
    if choice == "last":
        checkpoints = {int(path.name[5:]): path for path in list_checkpoints(run.checkpoints)}
        found = dict(sorted((checkpoints | found).items(), reverse=True))
    # Beyond the number kept, the snapshots are a mix of the best and the last.
    kept = max(recipe.average.keep, recipe.checkpoint.keep if choice == "last" else 0)
    available = min(len(found), kept)
    if not 1 <= count <= available:
        raise UserError(
            f"{run.path} has kept its {choice} {available} models, so --{choice} {count} is not "
            "possible. A run keeps average.keep of them, one every valid.every_steps."
        )
    parts: dict[str, Path | Checkpoint] = {}
    for step, path in sorted(list(found.items())[:count]):
        part = parts[f"step {step}"] = Checkpoint(path) if path.is_dir() else path
        if isinstance(part, Checkpoint):
            part.verify(Ranks.alone())
    return parts
