"""The live progress line; in a log file, an ordinary line now and then."""

import logging
import time
from typing import Any

from tqdm import tqdm

from dstrain.base.messages import log

_LOG_FILE_SECONDS = 15.0


class ProgressLine:
    def __init__(self) -> None:
        hidden = None if log.isEnabledFor(logging.INFO) else True
        self._bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            disable=hidden,
            leave=False,
            dynamic_ncols=True,
        )
        self._first: tuple[float, float] | None = None
        self._position, self._time_left, self._figures = "", "", ""
        self._last_printed = -_LOG_FILE_SECONDS

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, step: int, progress: float) -> None:
        now = time.monotonic()
        self._first = self._first or (now, progress)
        first_time, first_progress = self._first
        self._position = f"step {step}"
        if progress > first_progress:
            seconds = (1 - progress) * (now - first_time) / (progress - first_progress)
            self._time_left = f", {tqdm.format_interval(seconds)} left"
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
        parts = [label.format(scores[name]) for name, label in labels.items() if name in scores]
        log.info("%s, %s%s", what, ", ".join(parts), " (best so far)" * is_best)

    def _text(self) -> str:
        return self._position + self._figures + self._time_left
