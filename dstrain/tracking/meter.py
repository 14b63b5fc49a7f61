"""Loss and throughput between two lines of metrics, and over the whole run."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from dstrain.objectives.batch import Counts
from dstrain.runtime.devices import peak_memory
from dstrain.runtime.ranks import Ranks
from dstrain.tracking.stopwatch import Stopwatch

PHASES = ("forward", "backward", "update")


class Meter:
    """Adds to `totals` and `window` in place; they belong to the state that checkpoints save."""

    def __init__(
        self,
        totals: dict[str, float],
        window: dict[str, float],
        ranks: Ranks,
        epoch_tokens: int,
        ceiling: float,
        stopwatch: Stopwatch,
        metrics: Callable[[Mapping[str, float]], dict[str, float]],
    ) -> None:
        self._totals, self._window, self._ranks = totals, window, ranks
        self._epoch_tokens, self._ceiling = epoch_tokens, ceiling
        # This rank's own, not yet folded in. Sums stay on the device until they are needed.
        self.seconds = self.data_wait = 0.0
        self._sums: dict[str, Tensor] = {}
        self._stopwatch, self._metrics = stopwatch, metrics
        # Each rank's seconds since the last line, and the steps that took them.
        self._by_rank: dict[str, np.ndarray] = {}
        self._steps = 0

    @property
    def epochs(self) -> float:
        return self._totals.get("tokens", 0) / self._epoch_tokens

    def add(self, counts: Counts, sums: dict[str, Tensor] | None) -> None:
        """`counts` cover all ranks. A skipped step has no sums, and its labels do not count."""
        self._steps += 1
        if not sums:
            counts = Counts(tokens=counts.tokens, padding=counts.padding, flops=counts.flops)
        self._accumulate(counts._asdict() | {"updates": bool(sums)})
        for name, value in (sums or {}).items():
            self._sums[name] = self._sums.get(name, 0) + value

    def fold(self) -> None:
        """Bring in every rank's sums and times. All ranks must call this together."""
        own = {name: value.item() for name, value in self._sums.items()}
        laps = dict.fromkeys(PHASES, 0.0) | self._stopwatch.take() | {"data_wait": self.data_wait}
        shares = self._ranks.gather((own, self.seconds, laps, peak_memory(self._ranks.device)))
        sums, seconds, all_laps, peaks = zip(*shares, strict=True)
        times = {name: np.array([each[name] for each in all_laps]) for name in laps}
        self._by_rank = {name: self._by_rank.get(name, 0) + times[name] for name in times}
        self._accumulate({name: float(times[name].mean()) for name in PHASES})
        self._accumulate({name: sum(share[name] for share in sums) for name in own})
        self._accumulate({"seconds": max(seconds), "data_wait": float(times["data_wait"].max())})
        self._totals["peak_memory"] = max(self._totals.get("peak_memory", 0), *peaks)
        self._sums, self.seconds, self.data_wait = {}, 0.0, 0.0

    def take_line(self) -> dict[str, Any] | None:
        """The metrics since the last line, or None if no step was taken."""
        self.fold()
        window = dict(self._window)
        self._window.clear()
        by_rank = self._rank_times()
        self._by_rank, self._steps = {}, 0
        if not window["seconds"]:
            return None
        losses: dict[str, Any] = (
            self._metrics(window) if window["labels"] else {"loss": None, "nll": None}
        )
        return losses | self._rates(window) | by_rank

    def _rank_times(self) -> dict[str, Any]:
        if self._ranks.size == 1 or not self._steps:
            return {}
        mean = {name: seconds / self._steps for name, seconds in self._by_rank.items()}
        # Later phases include waiting for the other ranks, which hides the slow one.
        unaided = mean["data_wait"] + mean["forward"]
        return {
            "rank_step_seconds": (mean["forward"] + mean["backward"]).round(5).tolist(),
            "rank_forward_seconds": mean["forward"].round(5).tolist(),
            "rank_data_wait_seconds": mean["data_wait"].round(5).tolist(),
            "slowest_rank": int(unaided.argmax()),
            "slowest_rank_ratio": float(unaided.max() / np.sort(unaided)[(len(unaided) - 1) // 2]),
        }

    def overall(self) -> dict[str, float]:
        totals = self._totals
        if not totals.get("seconds"):
            return {}
        return self._rates(totals) | {
            "training_seconds": totals["seconds"],
            "validation_seconds": totals.get("validation_seconds", 0.0),
            "checkpoint_seconds": totals.get("save_seconds", 0.0)
            + totals.get("flush_seconds", 0.0),
        }

    def _rates(self, sums: dict[str, float]) -> dict[str, float]:
        return {
            "tokens_per_second": sums["tokens"] / sums["seconds"],
            "flops_per_second": sums["flops"] / sums["seconds"],
            "utilization": sums["flops"] / sums["seconds"] / self._ceiling,
            "padding": sums["padding"] / (sums["padding"] + sums["tokens"]),
            "data_wait": sums["data_wait"] / sums["seconds"],
            **{f"time_{name}": sums.get(name, 0.0) / sums["seconds"] for name in PHASES},
            "peak_memory_gb": self._totals["peak_memory"] / 1e9,
            "tokens": self._totals["tokens"],
            "epoch": self.epochs,
        }

    def _accumulate(self, values: dict[str, float]) -> None:
        for sums in (self._totals, self._window):
            for name, value in values.items():
                sums[name] = sums.get(name, 0) + value
