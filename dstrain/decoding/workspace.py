"""The buffers and recorded steps that searches keep from one batch to the next."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dstrain.base.errors import first_line
from dstrain.base.messages import log
from dstrain.runtime.devices import synchronize
from dstrain.runtime.replay import Replay, can_record

_MOST_STEPS = 256
# Enough for any one sentence, as a buffer that grows voids every recording.
_LEAST_BYTES = 1 << 22
# Not cuDNN's attention, which builds a plan for each new shape.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Threads would share the buffers, and a process can capture only one graph at a time.
_ONE_AT_A_TIME = threading.Lock()


class Workspace:
    """Where steps can be replayed, sizes are rounded up and tensors lie at fixed addresses.

    Every batch's n-th tensor lies in the n-th buffer, so memory is that of the largest batch, and
    batches with equal settings and shapes can replay each other's steps.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.is_fixed = can_record(device)
        self._buffers: dict[int, Tensor] = {}
        # None for a step that has been seen once.
        self._steps: dict[Hashable, Replay | None] = {}
        self._uncapturable: set[str] = set()
        self._settings: Hashable = ()
        self._shapes: list[Hashable] = []

    @contextmanager
    def batch(self, *settings: Hashable) -> Iterator[None]:
        """`settings` are all that steps depend on, besides their arguments and their tensors."""
        if not self.is_fixed:
            with torch.inference_mode():
                yield
            return
        # In inference mode a capture would make generator state that training cannot update.
        with _ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad(), sdpa_kernel(_ATTENTION):
            self._settings, self._shapes = settings, []
            yield

    def size(self, needed: int, least: int = 1) -> int:
        """If shapes are fixed, the next of 1, 2, 3, 4, 6, 8, 12, 16, 24..."""
        if not self.is_fixed:
            return int(needed)
        needed = max(int(needed), least)
        stride = 1 << max(0, (needed - 1).bit_length() - 2)
        return needed + -needed % stride

    def empty(self, *shape: int, dtype: torch.dtype) -> Tensor:
        if not self.is_fixed:
            return torch.empty(shape, dtype=dtype, device=self.device)
        number, size = len(self._shapes), math.prod(shape) * dtype.itemsize
        self._shapes.append((shape, dtype))
        if number not in self._buffers or len(self._buffers[number]) < size:
            if self._buffers.pop(number, None) is not None:
                self._steps.clear()
            room = self.size(size, _LEAST_BYTES)
            self._buffers[number] = torch.empty(room, dtype=torch.uint8, device=self.device)
        return self._buffers[number][:size].view(dtype).view(shape)

    def put(self, tensor: Tensor) -> Tensor:
        """A copy of a tensor on the host."""
        return self.empty(*tensor.shape, dtype=tensor.dtype).copy_(tensor)

    def run(self, step: Callable[..., None], *sizes: int) -> None:
        """`step` keeps its results in this batch's tensors. It is recorded when seen again."""
        name = step.__qualname__
        key = name, sizes, self._settings, tuple(self._shapes)
        if not self.is_fixed or name in self._uncapturable:
            step(*sizes)
        elif key not in self._steps:
            if len(self._steps) == _MOST_STEPS:
                self._steps.clear()
            step(*sizes)
            self._steps[key] = None
        elif recorded := self._steps[key]:
            recorded()
        else:
            self._steps[key] = self._record(name, partial(step, *sizes))

    def _record(self, name: str, program: Callable[[], None]) -> Replay | None:
        """The program runs once, whether or not it can then be captured."""
        recording = Replay(program, self.device)
        try:
            # Steps keep nothing of their own from one run to the next, so all share one pool.
            recording.record(sharing=next(filter(None, self._steps.values()), None))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            synchronize(self.device)
            log.warning(
                "A step of the search runs eagerly, as capture fails: %s", first_line(error)
            )
            self._uncapturable.add(name)
            return None
        return recording

    def release(self) -> None:
        with _ONE_AT_A_TIME:
            self._steps.clear()
            self._buffers.clear()
