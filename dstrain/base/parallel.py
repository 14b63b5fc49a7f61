"""Work spread over this machine's cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

# Idle workers leave by themselves, so none outlives a killed parent for long.
_IDLE_SECONDS = 20


def usable_cores() -> int:
    """Physical cores, within this process's affinity and its container's quota."""
    return int(loky.cpu_count(only_physical_cores=True))


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Like `map`, in worker processes, reading only a few items ahead of the consumer."""
    workers = workers or usable_cores()
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if workers == 1 or len(first) < 2:
        yield from map(function, chain(first, remaining))
        return
    # loky, unlike multiprocessing, neither forks threads nor re-runs the caller's script.
    pool = loky.ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS)
    pending: deque[loky.Future] = deque()
    try:
        for item in chain(first, remaining):
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(kill_workers=bool(pending))


def in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with loky.ProcessPoolExecutor(1) as pool:
        result: Result = pool.submit(function, *arguments).result()
    return result
