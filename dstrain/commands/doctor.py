"""`dstrain doctor`: what a job's ranks have and can reach, and what to change."""

from pathlib import Path
from typing import Any

from dstrain.cluster.job import as_rank, starts_ranks
from dstrain.config.arguments import command_line
from dstrain.runtime.local import hand_back, run_ranks


def doctor(
    *, data: str | Path | None = None, out: str | Path | None = None, nproc: int | None = None
) -> dict[str, Any]:
    """Each rank's findings in `ranks`; `problems` would stop a job, and `advice` would speed it."""
    if starts_ranks(nproc):
        arguments = command_line("doctor", [], {"data": data, "out": out})
        return dict(run_ranks(arguments, nproc or 1))
    with as_rank() as (ranks, _):
        from dstrain.commands.checkup.diagnosis import diagnose
        from dstrain.commands.checkup.probes import examine

        findings = ranks.gather(examine(ranks, data, out))
    problems, advice = diagnose(findings)
    report = {"ranks": findings, "problems": problems, "advice": advice}
    hand_back(report)
    return report
