"""Loss and throughput between two lines of metrics, and over the whole run."""

from typing import Any

from torch import Tensor

from dstrain.distributed import Ranks
from dstrain.hardware import peak_memory
from dstrain.objectives.base import Counts


class Meter:
    """Adds to `totals` and `window` in place; they belong to the state that checkpoints save."""

    def __init__(
        self,
        totals: dict[str, float],
        window: dict[str, float],
        ranks: Ranks,
        epoch_tokens: int,
        ceiling: float,
    ) -> None:
        self._totals, self._window, self._ranks = totals, window, ranks
        self._epoch_tokens, self._ceiling = epoch_tokens, ceiling
        # This rank's own, not yet folded in. Sums stay on the device until they are needed.
        self.seconds = self.data_wait = 0.0
        self._sums: dict[str, Tensor] = {}

    @property
    def epochs(self) -> float:
        return self._totals.get("tokens", 0) / self._epoch_tokens

    def add(self, counts: Counts, sums: dict[str, Tensor] | None) -> None:
        """`counts` cover all ranks. A skipped step has no sums, and its labels do not count."""
        self._accumulate(counts._replace(labels=counts.labels if sums else 0)._asdict())
        for name, value in (sums or {}).items():
            self._sums[name] = self._sums.get(name, 0) + value

    def fold(self) -> None:
        """Bring in every rank's sums and times. All ranks must call this together."""
        own = {name: value.item() for name, value in self._sums.items()}
        shares = self._ranks.gather(
            (own, self.seconds, self.data_wait, peak_memory(self._ranks.device))
        )
        sums, seconds, waits, peaks = zip(*shares, strict=True)
        self._accumulate({name: sum(share[name] for share in sums) for name in own})
        self._accumulate({"seconds": max(seconds), "data_wait": max(waits)})
        self._totals["peak_memory"] = max(self._totals.get("peak_memory", 0), *peaks)
        self._sums, self.seconds, self.data_wait = {}, 0.0, 0.0

    def take_line(self) -> dict[str, Any] | None:
        """The metrics since the last line, or None if no step was taken."""
        self.fold()
        window = dict(self._window)
        self._window.clear()
        if not window["seconds"]:
            return None
        losses = {
            name: window[name] / window["labels"] if window["labels"] else None
            for name in ("loss", "nll")
        }
        return losses | self._rates(window)

    def overall(self) -> dict[str, float]:
        return self._rates(self._totals) if self._totals.get("seconds") else {}

    def _rates(self, sums: dict[str, float]) -> dict[str, float]:
        return {
            "tokens_per_second": sums["tokens"] / sums["seconds"],
            "flops_per_second": sums["flops"] / sums["seconds"],
            "utilization": sums["flops"] / sums["seconds"] / self._ceiling,
            "padding": sums["padding"] / (sums["padding"] + sums["tokens"]),
            "data_wait": sums["data_wait"] / sums["seconds"],
            "peak_memory_gb": self._totals["peak_memory"] / 1e9,
            "tokens": self._totals["tokens"],
            "epoch": self.epochs,
        }

    def _accumulate(self, values: dict[str, float]) -> None:
        for sums in (self._totals, self._window):
            for name, value in values.items():
                sums[name] = sums.get(name, 0) + value
