"""Search options that `evaluate --tune` has stored beside a model."""

from pathlib import Path
from typing import Any

from dstrain.model.stored import weights_checksum
from dstrain.runs.records import TunedSearch


def read_tuned(folder: Path) -> dict[str, dict[str, Any]]:
    """By direction. They hold only for the weights that they were tuned with."""
    record = TunedSearch.read(folder)
    return record.options if record and record.weights == weights_checksum(folder) else {}


def write_tuned(folder: Path, weights: str, direction: str, options: dict[str, Any]) -> None:
    TunedSearch(weights=weights, options=read_tuned(folder) | {direction: options}).write(folder)
