"""An attempt is a run from one launch to its end. These are the parts that all its work shares."""

import time
from dataclasses import dataclass, field
from typing import Any

from dstrain.base.errors import RunError
from dstrain.model.stored import read_provenance
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import Provenance, Spending, Summary
from dstrain.runtime.ranks import Ranks
from dstrain.tracking.meter import Meter
from dstrain.tracking.progress import ProgressLine
from dstrain.tracking.usage import Usage
from dstrain.training.checkpoints.state import LoopState
from dstrain.training.clock import Clock
from dstrain.training.engine.engine import Engine
from dstrain.training.task import Task


@dataclass(frozen=True)
class Attempt:
    task: Task
    run: RunFolder
    ranks: Ranks
    engine: Engine
    state: LoopState
    usage: Usage
    meter: Meter
    clock: Clock
    progress_line: ProgressLine = field(default_factory=ProgressLine)

    def record(self, values: dict[str, Any]) -> None:
        spent = self.usage.spending().as_dict()
        line = {"step": self.state.step, **values, **spent, "time": time.time()}
        with self.ranks.together():
            if self.ranks.is_first:
                self.run.append_metrics(line)

    def summary(self, stopped_by: str) -> Summary:
        best = read_provenance(self.run.model) or Provenance()
        figures = best.scores | self.meter.overall() | self.usage.spending().as_dict()
        totals = Spending.total(*self.usage.lineage().values())
        return Summary(
            steps=self.state.step,
            stopped_by=stopped_by,
            skipped_steps=self.state.skipped_steps,
            best_step=best.step,
            averaged_steps=best.averaged_steps,
            parameters=self.task.parameters,
            world_size=self.ranks.size,
            ds_config=self.engine.settings.name,
            zero_stage=self.engine.settings.stage,
            precision=self.engine.settings.precision,
            time=time.time(),
            **figures | {f"total_{name}": value for name, value in totals},
        )

    def give_up(self) -> None:
        message = (
            f"The loss or its gradient was not finite in the last {self.state.skipped_in_a_row} "
            f"steps, up to step {self.state.step}. Any checkpoint and best model are kept. Train "
            "into a new folder with a lower optimizer.lr, or resume with an fp32 or bf16 config."
        )
        self.ranks.raise_first(RunError(message))
