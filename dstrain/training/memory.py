"""Choosing a micro-batch that fits, before step 1: a CPU gives no error to catch later."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from dstrain.base.errors import UnsupportedError
from dstrain.base.messages import log
from dstrain.data.packing import RowShape
from dstrain.objectives.base import Objective
from dstrain.objectives.loss import chunk_rows
from dstrain.runtime.devices import free_memory
from dstrain.runtime.ranks import Ranks
from dstrain.training.engine.ds_config import EngineSettings
from dstrain.training.feed import Feed
from dstrain.training.task import Task

# Covers gradients of activations, rows with longer sentences, and the allocator's gaps.
_ACTIVATION_MARGIN = 2.0
# On a CPU, larger micro-batches take more memory and gain no speed.
CPU_MICRO_BATCH_TOKENS = 8192
# Below this, a rank on a CPU or a GPU spends more on an update's fixed costs than on its tokens.
_BUSY_TOKENS = {False: 512, True: 4096}


def row_activation_bytes(task: Task, objective: Objective, shape: RowShape) -> int:
    """What one row's forward pass in fp32 keeps for the backward pass, weights aside."""
    with closing(Feed(task, objective, shape, range(0, 1, shape.rows), rows_per_batch=1)) as feed:
        (batch,) = next(feed).batches
    weights = {weight.untyped_storage().data_ptr() for weight in objective.parameters()}
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        objective.hidden_states(batch)
    return objective.passes * sum(
        tensor.untyped_storage().nbytes() for key, tensor in kept.items() if key not in weights
    )


@dataclass(frozen=True)
class Room:
    """Bytes that are free, that a step needs at any size, and that each of its rows needs."""

    free: float
    fixed: float
    row_bytes: float
    wanted_rows: int

    def largest_rows(self, more_state: float = 0) -> int:
        return int((self.free - self.fixed - more_state) // (_ACTIVATION_MARGIN * self.row_bytes))

    def rows_per_micro_batch(self) -> int:
        fitting = self.largest_rows()
        if fitting < 1:
            needed = self.fixed + _ACTIVATION_MARGIN * self.row_bytes
            raise UnsupportedError(
                f"One row needs about {needed / 1e9:.1f} GB, but {self.free / 1e9:.1f} GB is "
                "free. Use train.activation_checkpointing=true, a higher ZeRO stage on more "
                "ranks, or a smaller model."
            )
        if fitting < self.wanted_rows:
            log.info(
                "A micro-batch of %d rows does not fit in memory; using %d, for the same update.",
                self.wanted_rows,
                fitting,
            )
        return min(self.wanted_rows, fitting)


def measure_room(
    task: Task, row_bytes: int, shape: RowShape, engine: EngineSettings, ranks: Ranks
) -> Room:
    """Call once the engine and its optimiser state exist, so that free memory shows them."""
    model, train = task.recipe.model, task.recipe.train
    cost = row_bytes * engine.dtype.itemsize / 4
    if train.activation_checkpointing:
        # One layer's activations at a time, and each layer's input, which is under a tenth of them.
        cost *= min(1.0, 2 / (model.encoder_layers + model.decoder_layers) + 0.1)
    # Gradients and the optimiser's working copies, then a chunk of logits in two precisions.
    fixed = 12 * task.parameters / (ranks.size if engine.stage >= 2 else 1)
    pieces = max(map(len, task.vocabularies.values()))
    fixed += 10 * pieces * min(chunk_rows(pieces, ranks.device), shape.rows * shape.widths[-1])
    free = min(ranks.gather(free_memory(ranks.device, ranks.on_this_machine)))
    tokens = train.micro_batch_tokens or (
        CPU_MICRO_BATCH_TOKENS if ranks.device.type == "cpu" else None
    )
    wanted = -(-shape.rows // ranks.size)
    if tokens:
        wanted = min(wanted, max(1, round(tokens / sum(shape.widths))))
    return Room(free, fixed, cost, wanted)


@contextmanager
def refusing_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UnsupportedError(
            "The GPU ran out of memory. Use a lower train.micro_batch_tokens, a higher ZeRO stage "
            "on more ranks, or a smaller model."
        ) from error


def too_few_tokens(rows: int, tokens: int, devices: int, is_gpu: bool) -> str | None:
    """Why an update of this size gains little from this many devices, if so."""
    if devices > rows:
        problem = f"{devices - rows} of {devices} ranks have no row to work on"
    elif devices > 1 and tokens / devices < _BUSY_TOKENS[is_gpu]:
        problem = f"Each of {devices} ranks gets only {tokens // devices:,} tokens an update"
    else:
        return None
    return (
        f"{problem}, so fewer would be about as fast. Raise train.tokens_per_update, or run "
        "several jobs side by side."
    )
