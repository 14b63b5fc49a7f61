"""The time of `dstrain report` over many copies of an evaluated run.

python -m benchmarks report RUN WORK [--runs 200]
"""

import argparse
import os
import shutil
import uuid
from pathlib import Path

from benchmarks.common import DSTRAIN, watch
from dstrain.runs.records import RunRecord


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--untracked", action="store_true", help="leave MLflow out")
    options = parser.parse_args()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{options.work.absolute()}/mlflow.db"
    weights = shutil.ignore_patterns("model", "checkpoints", "snapshots", "mlflow.json")
    for number in range(options.runs):
        copy = shutil.copytree(options.run, options.work / str(number), ignore=weights)
        record = RunRecord.read(copy)
        record.id = record.mlflow_id = uuid.uuid4().hex
        record.recipe["seed"] = number
        record.recipe["tracking"]["mlflow"] = not options.untracked
        record.write(copy)
    for state in ("First report", "Second report"):
        print("{}: {:.1f} s, {:.2f} GB".format(state, *watch([*DSTRAIN, "report", options.work])))


if __name__ == "__main__":
    main()
