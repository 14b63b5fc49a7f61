"""Muon's orthogonalisation, for matrices whose elements are spread over the ranks."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from dstrain.runtime.ranks import Ranks
from dstrain.runtime.torch_private import copy_each
from dstrain.training.engine.partitions import Partition

# Each step applies a x + b x^3 + c x^5 to the singular values. Each is the quintic closest to 1 on
# the range left by the step before, starting from [0.015, 1], with 2% to spare for rounding.
_COEFFICIENTS = [(7.7538, -21.5729, 15.278), (3.3682, -2.4323, 0.4733), (2.384, -1.6929, 0.3974)]
# A square matrix's step has about this spectral norm per unit of `optimizer.lr`.
MUON_GAIN = 2.4

# It yields its collectives for the caller to run, as they are not recorded.
type Exchanging[Result] = Generator[Callable[[], object], None, Result]


def orthogonalise(matrices: Tensor) -> Tensor:
    """For a batch [count, rows, columns]: the same singular vectors, with values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / _norm(matrices)
    for step, (a, b, c) in enumerate(_COEFFICIENTS):
        gram = matrices @ matrices.mT
        square = gram @ gram
        if step == 0:
            # A far tighter bound on the largest singular value than the norm above: it saves steps.
            bound = _norm(square) ** 0.25
            matrices, gram, square = matrices / bound, gram / bound**2, square / bound**4
        matrices = torch.baddbmm(matrices, square.mul_(c).add_(gram, alpha=b), matrices, beta=a)
    return matrices


def _norm(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-20


class MatrixExchange:
    """Deals whole matrices to ranks, orthogonalises each once, and returns the pieces."""

    def __init__(
        self, partitions: Sequence[Partition], ranks: Ranks, replicated: bool, dtype: torch.dtype
    ) -> None:
        self._partitions, self._ranks, self._dtype = partitions, ranks, dtype
        by_cost = sorted(
            range(len(partitions)),
            key=lambda index: (partitions[index].whole_size, partitions[index].shape),
        )
        self._owned = [by_cost[rank :: ranks.size] for rank in range(ranks.size)]
        self._spans = ranks.gather([(partition.start, partition.size) for partition in partitions])
        self._replicated = replicated

    def orthogonalise(self, flat: Tensor) -> Exchanging[None]:
        """Replace this rank's piece of each matrix in `flat` by its piece of that matrix's step."""
        pieces = [partition.within(flat) for partition in self._partitions]
        if self._replicated or self._ranks.size == 1:
            whole = {index: pieces[index] for index in self._owned[self._ranks.rank]}
        else:
            whole = yield from self._assemble(pieces)
        results = self._in_batches(whole)
        if self._ranks.size > 1:
            results = yield from self._distribute(results)
        copy_each(pieces, [results[index] for index in range(len(pieces))])

    def _in_batches(self, whole: dict[int, Tensor]) -> dict[int, Tensor]:
        by_shape = defaultdict(list)
        for index in whole:
            by_shape[self._partitions[index].shape].append(index)
        results: dict[int, Tensor] = {}
        for shape, indices in by_shape.items():
            batch = torch.stack([whole[index].view(shape) for index in indices])
            batch = orthogonalise(batch.to(self._ranks.device, self._dtype))
            # The step's spectral norm depends on a matrix's proportions, not on its size.
            batch = batch.flatten(1) * (MUON_GAIN * (max(shape) / min(shape)) ** 0.5)
            results |= dict(zip(indices, batch, strict=True))
        return results

    def _assemble(self, pieces: list[Tensor]) -> Exchanging[dict[int, Tensor]]:
        mine = self._owned[self._ranks.rank]
        received = yield from self._swap(
            [[pieces[index] for index in owned] for owned in self._owned],
            [[spans[index][1] for index in mine] for spans in self._spans],
        )
        # Ranks hold ascending spans of each matrix.
        return {
            index: torch.cat([parts[place] for parts in received])
            for place, index in enumerate(mine)
        }

    def _distribute(self, results: dict[int, Tensor]) -> Exchanging[dict[int, Tensor]]:
        mine = self._owned[self._ranks.rank]
        received = yield from self._swap(
            [
                [results[index][spans[index][0] :][: spans[index][1]] for index in mine]
                for spans in self._spans
            ],
            [[self._partitions[index].size for index in owned] for owned in self._owned],
        )
        return {
            index: piece
            for owned, parts in zip(self._owned, received, strict=True)
            for index, piece in zip(owned, parts, strict=True)
        }

    def _swap(
        self, outgoing: list[list[Tensor]], incoming: list[list[int]]
    ) -> Exchanging[list[Sequence[Tensor]]]:
        """Send a list of tensors to each rank; receive from each a list of the given sizes."""
        nothing = torch.empty(0, device=self._ranks.device, dtype=self._dtype)
        sent = torch.cat([nothing, *(part.to(nothing) for parts in outgoing for part in parts)])
        totals = [sum(sizes) for sizes in incoming]
        received = nothing.new_empty(sum(totals))
        sizes_sent = [sum(map(len, parts)) for parts in outgoing]
        yield partial(dist.all_to_all_single, received, sent, totals, sizes_sent)
        chunks = received.split(totals)
        return [
            chunk.split(sizes) if sizes else ()
            for chunk, sizes in zip(chunks, incoming, strict=True)
        ]
