"""The runs that a run starts from: their weights, and their hours and cost."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dstrain.base.errors import DamagedError, UserError
from dstrain.base.messages import log
from dstrain.config.recipe import with_keys
from dstrain.config.schema import Recipe
from dstrain.model.stored import (
    StoredModel,
    find_model_folder,
    read_provenance,
    weights_checksum,
)
from dstrain.model.transfer import check_parents, copy_stack, inherited_shape, matched_weights
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import ParentsRecord, Provenance, RunRecord, Spending, UsageRecord
from dstrain.training.checkpoints.files import list_checkpoints
from dstrain.training.engine.optimizer import Inheritance
from dstrain.training.task import Task


@dataclass
class Parents:
    """`record` goes into `run.json`. `models`, by stack, are not loaded for a resumed run."""

    record: ParentsRecord
    models: dict[str, StoredModel]
    # What a resumed run took from its parents at the start.
    settled: Recipe | None = None

    @staticmethod
    def find(paths: Mapping[str, str | Path], recipe: Recipe, run: RunFolder) -> "Parents":
        if recipe.train.shape_from_parent and not paths:
            raise UserError("This recipe takes its shape from a trained model. Add --init RUN.")
        if not recipe.objective.resolved().search:
            if paths.get("encoder") != paths.get("decoder"):
                raise UserError("A language model has one stack. Use --init.")
            paths = {stack: path for stack, path in paths.items() if stack == "encoder"}
        named = {stack: str(Path(path).absolute()) for stack, path in paths.items()}
        earlier = RunRecord.read(run.path)
        # A resumed run has its own weights, and must not fail because a parent has been deleted.
        if earlier and earlier.parents.paths == named and list_checkpoints(run.checkpoints):
            return Parents(earlier.parents, {}, earlier.settings)
        loaded = {path: StoredModel.load(path) for path in set(named.values())}
        folders = {stack: find_model_folder(Path(path)) for stack, path in named.items()}
        if run.model.resolve() in (folder.resolve() for folder in folders.values()):
            raise UserError(f"{run.path} cannot start from itself. Give --out a new folder.")
        weights = {stack: weights_checksum(folder) for stack, folder in folders.items()}
        models = {stack: loaded[path] for stack, path in named.items()}
        two_tables = len(models) == 2 and (
            weights["encoder"] != weights["decoder"]
            or models["decoder"].transformer.decoder_tokens is not None
        )
        usage = lineage(*folders.values())
        record = ParentsRecord(paths=named, weights=weights, two_tables=two_tables, usage=usage)
        for model in models.values():
            record.origins += [each for each in model.config.origins if each not in record.origins]
            record.language_tokens |= model.config.language_tokens
        return Parents(record, models)

    def adapt(self, recipe: Recipe) -> Recipe:
        if recipe.train.shape_from_parent:
            recipe = with_keys(recipe, self._inherited(recipe))
        # Two pretrained token tables cannot be copied into one.
        model = recipe.model.model_copy(update={"share_embeddings": False})
        return recipe.model_copy(update={"model": model}) if self.record.two_tables else recipe

    def _inherited(self, recipe: Recipe) -> dict[str, Any]:
        """The parents' shape, and their way of translating, unless the recipe says otherwise."""
        if self.settled:
            shape, name = self.settled.model_dump()["model"], self.settled.objective.name
        else:
            configs = {stack: model.config for stack, model in self.models.items()}
            shapes = {stack: config.model for stack, config in configs.items()}
            shape = inherited_shape(shapes, bool(recipe.objective.resolved().search))
            is_parallel = any(config.search == "mask-predict" for config in configs.values())
            name = "mask-predict" if is_parallel else "translation"
        name = name if recipe.objective.name == "translation" else recipe.objective.name
        return {"model": shape | recipe.model_dump()["model"], "objective.name": name}

    def match(self, task: Task) -> None:
        """Check the parents, and note which weights they fill."""
        if not self.models:
            return
        configs = {stack: parent.config for stack, parent in self.models.items()}
        check_parents(configs, task.model_config, self.record.paths)
        with torch.device("meta"):
            model = task.new_objective().model
        copied: dict[str, str] = {}
        for stack, parent in self.models.items():
            copied |= matched_weights(parent.transformer, model, stack)
        fresh = [name for name, _ in model.named_parameters() if name not in copied]
        self.record.copied, self.record.fresh = copied, fresh

    @property
    def fill_everything(self) -> bool:
        """New language embeddings start at zero, and so change nothing."""
        fresh = self.record.fresh
        return fresh is not None and all(name.endswith(".languages.weight") for name in fresh)

    def inheritance(self, recipe: Recipe) -> Inheritance:
        """A decoder that is made of an encoder has a new job, so it counts as fresh."""
        copied = self.record.copied or {}
        names = {
            name
            for name, origin in copied.items()
            if not (name.startswith("decoder.") and origin.startswith("encoder."))
        }
        held_steps = 0 if self.fill_everything else recipe.train.freeze_steps
        return Inheritance(names, bool(self.record.origins), held_steps)

    def copy_into(self, child: StoredModel) -> None:
        for stack, parent in self.models.items():
            names = copy_stack(parent, child, stack)
            log.info("Copied from %s: %s.", self.record.paths[stack], _in_brief(names))
        if self.models:
            log.info("Fresh: %s.", _in_brief(self.record.fresh or []) or "nothing")


def lineage(*model_folders: Path) -> dict[str, Spending]:
    """Usage by run id, so that an ancestor of several models counts once."""
    by_run: dict[str, Spending] = {}
    for folder in model_folders:
        provenance = read_provenance(folder) or Provenance()
        by_run |= provenance.usage
        # The model knows its run's usage up to its own step; the run folder knows all of it.
        # A copied model may lie beside somebody else's file of that name.
        with suppress(DamagedError):
            if (usage := UsageRecord.read(folder.parent)) and usage.run == provenance.run:
                by_run[usage.run] = Spending.total(usage)
    return by_run


def _in_brief(names: list[str]) -> str:
    """Each module once for all layers. A norm is named only where its module is not."""
    modules = dict.fromkeys(
        re.sub(r"\.(weight|bias)$", "", re.sub(r"(layers)\.\d+\.(\w+)\..*", r"\1.*.\2", name))
        for name in names
    )
    return ", ".join(
        each for each in modules if not (each.endswith("_norm") and each[:-5] in modules)
    )
