"""Studies on two real Slurm nodes: as jobs with dependencies, and inside one allocation."""

import json
import shlex

from study_support import (
    mlflow_runs,
    report_rows,
    results_with_times,
    stage,
    study_arguments,
    study_file,
)
from support import DSTRAIN, site_file, summary, wait_until

import dstrain


def test_a_study_cancelled_halfway_repeats_nothing(slurm, brake, text, tmp_path):
    stages = {
        "lm": {"recipe": "mlm-tiny"},
        "wide": stage({"train.max_steps": 40}, init="lm", needs="2 nodes"),
        "plain": stage(),
        "broken": stage({"model.max_positions": 8}),
    }
    out, site = tmp_path / "out", site_file(tmp_path, cpus_per_rank=1, time="0:20:00")
    file = study_file(tmp_path, "on Slurm", stages=stages)
    command = [*DSTRAIN, *study_arguments(file, text, out, f"--slurm={site}")]
    slurm.output(*command)
    assert "still in Slurm's queue" in slurm.run(*command)[2]
    wait_until(lambda: any(path.stat().st_size for path in out.glob("runs/wide-*/metrics.jsonl")))
    assert "stopped" in slurm.output(*DSTRAIN, "cancel", out) and not slurm.queue()
    brake.unlink()
    finished = results_with_times(out)
    assert len(finished) >= 2 and not any("wide" in str(path) for path in finished)

    slurm.output(*command)
    last = slurm.ending(json.loads((out / "study.json").read_text())["runner"]["report_job"])
    assert last["JobState"] == "FAILED"
    states = {name: row["status"] for name, row in report_rows(out).items()}
    assert states == {"wide": "finished", "plain": "finished", "broken": "failed"}
    assert finished.items() < results_with_times(out).items()
    assert summary(next(out.glob("runs/wide-*")))["world_size"] == 2
    assert "Resuming from step" in next(out.glob("logs/wide-????????????.log")).read_text()
    slurm.output(*DSTRAIN, "mirror", out)
    names = sorted(run.info.run_name for run in mlflow_runs("on Slurm"))
    assert names == ["lm", "plain", "text", "trial", "wide"]


def test_stages_share_the_nodes_of_an_allocation(slurm, text, tmp_path):
    stages = {"a": stage(), "b": stage({"seed": 2}), "wide": stage(needs="2 nodes")}
    arguments = study_arguments(study_file(tmp_path, stages=stages), text, tmp_path / "out")
    command = shlex.join([*DSTRAIN, *arguments])
    slurm.output("sbatch", "--wait", "--nodes=2", "--wrap", command, cwd=tmp_path)
    assert {row["state"] for row in dstrain.status(tmp_path / "out")} == {"done"}
    hardware = {
        path.parent.name.partition("-")[0]: json.loads(path.read_text())["hardware"]
        for path in tmp_path.glob("out/runs/*/run.json")
    }
    assert {name: found["nodes"] for name, found in hardware.items()} == {"a": 1, "b": 1, "wide": 2}
