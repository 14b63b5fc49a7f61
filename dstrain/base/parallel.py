"""Work spread over this machine's cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from itertools import chain, islice

import loky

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
    try:
        yield from map_ahead(pool, function, chain(first, remaining), 2 * workers)
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def map_ahead[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`pool.map` would read all of `items` at once."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with loky.ProcessPoolExecutor(1) as pool:
        result: Result = pool.submit(function, *arguments).result()
    return result
