"""The weights at a run's best and last validations, kept for averaging."""

from collections.abc import Collection
from pathlib import Path

import torch
from safetensors import safe_open

from dstrain.config.schema import Recipe
from dstrain.model.stored import StoredModel, read_provenance
from dstrain.model.transformer import Transformer
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import Provenance
from dstrain.training.checkpoints.files import Checkpoint


class Snapshots:
    def __init__(self, run: RunFolder, recipe: Recipe) -> None:
        self._folder, self._keep = run.snapshots, recipe.average.keep
        self._metric = recipe.valid.metric

    def add(self, model: StoredModel, provenance: Provenance) -> None:
        if not self._keep:
            return
        self._folder.mkdir(exist_ok=True)
        model.save_weights(self._folder / f"step-{provenance.step:09d}.safetensors", provenance)
        kept = self.chosen("best") | self.chosen("last")
        for step, path in self.ranked("last").items():
            if step not in kept:
                path.unlink()

    def rewind(self, step: int) -> None:
        """Drop those of steps that a resumed run will take again."""
        for later, path in self.ranked("last").items():
            if later > step:
                path.unlink()

    def chosen(self, choice: str) -> dict[int, Path]:
        return dict(list(self.ranked(choice).items())[: self._keep])

    def ranked(self, choice: str) -> dict[int, Path]:
        """Whole files by step, from the `best` or from the `last`."""
        found = []
        for path in self._folder.glob(f"step-{'[0-9]' * 9}.safetensors"):
            if (each := read_provenance(path)) and each.step is not None:
                score = each.scores.get(f"dev_{self._metric}", 0.0) * (self._metric != "loss")
                merit = (score, -each.scores.get("dev_loss", torch.inf)) if choice == "best" else ()
                found.append((merit, each.step, path))
        return {step: path for _, step, path in sorted(found, reverse=True)}


@torch.no_grad()
def average_into(model: Transformer, parts: Collection[Path | Checkpoint]) -> None:
    """From files of weights, or checkpoints; one tensor at a time."""
    for name, weight in model.named_parameters():
        total = torch.zeros(weight.shape, dtype=torch.float64)
        for part in parts:
            if isinstance(part, Checkpoint):
                total += part.weight(name, weight.shape)
            else:
                with safe_open(part, "pt") as stored:
                    total += stored.get_tensor(name)
        weight.copy_(total / len(parts))
