"""The live progress line; in a log file, an ordinary line now and then."""

import logging
import time
from contextlib import ExitStack
from typing import Any

from dstrain.base.messages import log, progress_bar

_LOG_FILE_SECONDS = 15.0
_LAYOUT = "{percentage:3.0f}%|{bar}| {desc}"


class ProgressLine(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        hidden = None if log.isEnabledFor(logging.INFO) else True
        bar = progress_bar(total=1.0, bar_format=_LAYOUT, disable=hidden, dynamic_ncols=True)
        self._bar = self.enter_context(bar)
        self._first: tuple[float, float] | None = None
        self._position, self._figures, self._time_left = "", "", ""
        self._last_printed = -_LOG_FILE_SECONDS

    def update(self, step: int, progress: float) -> None:
        now = time.monotonic()
        first_time, first_progress = self._first = self._first or (now, progress)
        if progress > first_progress:
            seconds = (1 - progress) * (now - first_time) / (progress - first_progress)
            self._time_left = f", {self._bar.format_interval(seconds)} left"
        self._position = f"step {step}"
        self._bar.set_description_str(self._text(), refresh=False)
        self._bar.update(progress - self._bar.n)

    def show(self, line: dict[str, Any]) -> None:
        loss = "not finite" if line["loss"] is None else f"{line['loss']:.3f}"
        self._figures = f", loss {loss}, {line['tokens_per_second']:,.0f} tokens/s"
        if self._bar.disable and time.monotonic() - self._last_printed >= _LOG_FILE_SECONDS:
            self._last_printed = time.monotonic()
            log.info(self._text())

    def show_validation(self, what: str, scores: dict[str, float], is_best: bool) -> None:
        labels = {"dev_loss": "dev loss {:.3f}", "dev_bleu": "dev BLEU {:.2f}"}
        labels["dev_chrf"] = "dev chrF {:.2f}"
        parts = [label.format(scores[name]) for name, label in labels.items() if name in scores]
        by_direction = ", ".join(
            f"{name.removeprefix('dev_bleu_')} {value:.2f}"
            for name, value in scores.items()
            if name.startswith("dev_bleu_")
        )
        detail = f" [{by_direction}]" if by_direction else ""
        log.info("%s, %s%s%s", what, ", ".join(parts), detail, " (best so far)" * is_best)

    def _text(self) -> str:
        return self._position + self._figures + self._time_left
