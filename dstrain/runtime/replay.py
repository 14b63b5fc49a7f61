"""Recording a program once as CUDA graphs, and replaying it with almost no work on the host."""

import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any, Protocol

import torch

# It reads and writes only tensors that outlive it, and no value of theirs reaches the host.
# A generator is recorded as one graph up to each `yield`.
Program = Callable[[], Generator[Any, None, Any] | None]


class Graph(Protocol):
    def replay(self) -> None: ...


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    """CUDA cannot capture the default stream, and cuBLAS warms up for each stream apart."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(_side_stream(device)):
        yield
    torch.cuda.synchronize(device)


@contextmanager
def _cuda_graph(sharing: Any) -> Iterator[Graph]:
    # A graph allocates from a pool of its own, and cannot use what the allocator has cached.
    torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    # The loader's thread pins memory meanwhile, and NCCL's polls its events.
    graph.capture_begin(sharing.pool() if sharing else None, capture_error_mode="thread_local")
    try:
        yield graph
    except BaseException:
        with suppress(RuntimeError):
            graph.capture_end()
        # A capture that CUDA has voided leaves the generator unusable, until another one ends.
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            (empty := torch.cuda.CUDAGraph()).capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
        raise
    graph.capture_end()


# By kind of device. Each is given a graph whose memory the new one may share, or None.
RECORDERS: dict[str, Callable[[Any], AbstractContextManager[Graph]]] = {"cuda": _cuda_graph}


def can_record(device: torch.device) -> bool:
    return device.type in RECORDERS


class Replay:
    """Runs a program: from its recording if it has one, else as it is."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, self._device = program, device
        self._stages: list[tuple[Graph, Any]] = []

    def record(self, sharing: "Replay | None" = None) -> None:
        """This also runs the program once. It may share memory with one that it never overlaps."""
        self._stages = []
        stages: list[tuple[Graph, Any]] = []
        first = sharing._stages[0][0] if sharing and sharing._stages else None
        with _on_side_stream(self._device):
            self()
            running, is_over = self._run(), False
            while not is_over:
                with RECORDERS[self._device.type](first) as graph:
                    try:
                        result = next(running)
                    except StopIteration as end:
                        result, is_over = end.value, True
                stages.append((graph, result))
                first = first or graph
        self._stages = stages

    def _run(self) -> Generator[Any, None, Any]:
        generator = self._program()
        return (yield from generator) if generator else None

    def stages(self) -> Iterator[Any]:
        """What the program yields, then returns. Each replay refills the same tensors."""
        if not self._stages:
            yield (yield from self._run())
        for graph, result in self._stages:
            graph.replay()
            yield result

    def __call__(self) -> None:
        """Runs to the end. A function that is yielded, such as a collective, runs unrecorded."""
        for result in self.stages():
            if callable(result):
                result()
