"""A batch and a model give loss sums and counts. Each objective is one file."""

from dstrain.objectives.base import Objective
from dstrain.objectives.translation import Translation

OBJECTIVES: dict[str, type[Objective]] = {"translation": Translation}
