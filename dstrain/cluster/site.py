"""A site file: what jobs on one Slurm cluster ask for. docs/clusters.md explains the keys."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from dstrain.cluster.slurm import parse_duration
from dstrain.config.settings import Settings
from dstrain.config.yaml_files import read_mapping, validated


class Site(Settings):
    partition: str | None = None
    cpu_partition: str | None = None
    account: str | None = None
    nodes: PositiveInt = 1
    gpus_per_node: NonNegativeInt = 0
    gpu_type: str | None = None
    ranks_per_node: PositiveInt | None = None
    cpus_per_rank: PositiveInt = 4
    memory: str | None = None
    time: str = "24:00:00"
    launcher: Literal["srun", "deepspeed"] = "srun"
    setup: tuple[str, ...] = ()
    sbatch: tuple[str, ...] = ()
    price_per_device_hour: NonNegativeFloat | None = None

    @staticmethod
    def load(path: str | Path) -> "Site":
        content = read_mapping(Path(path), "site file")
        given = {key: value for key, value in content.items() if value is not None}
        return validated(Site, given, Path(path))

    @property
    def ranks(self) -> int:
        """On each node."""
        return self.ranks_per_node or self.gpus_per_node or 1

    def recipe_overrides(self) -> dict[str, float]:
        price = self.price_per_device_hour
        return {} if price is None else {"tracking.price_per_device_hour": price}

    @field_validator("setup", "sbatch", mode="before")
    @classmethod
    def _split_into_lines(cls, value: object) -> object:
        return value.splitlines() if isinstance(value, str) else value

    @field_validator("time")
    @classmethod
    def _is_a_duration(cls, value: str) -> str:
        parse_duration(value)
        return value

    @model_validator(mode="after")
    def _has_a_gpu_per_rank(self) -> Self:
        if 0 < self.gpus_per_node < self.ranks:
            raise ValueError("ranks_per_node is above gpus_per_node, and ranks cannot share a GPU")
        return self
