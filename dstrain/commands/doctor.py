"""`dstrain doctor`: what a job's ranks have and can reach, and what to change."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any

from dstrain.cluster.job import as_rank, starts_ranks
from dstrain.config.arguments import command_line
from dstrain.runtime.local import hand_back, run_ranks

type Findings = Sequence[dict[str, Any]]

_SLOW_SHARE = 0.7
# Transformer base: its arithmetic per token, and its gradients in fp32.
_FLOPS_PER_TOKEN, _GRADIENT_GB = 2e8, 0.25
_LOW_DISK_GB = 20


def doctor(
    *, data: str | Path | None = None, out: str | Path | None = None, nproc: int | None = None
) -> dict[str, Any]:
    """Each rank's findings in `ranks`; `problems` would stop a job, and `advice` would speed it."""
    if starts_ranks(nproc):
        arguments = command_line("doctor", [], {"data": data, "out": out})
        return dict(run_ranks(arguments, nproc or 1))
    with as_rank() as (ranks, _):
        from dstrain.commands.probes import examine

        findings = ranks.gather(examine(ranks, data, out))
    problems, advice = diagnose(findings)
    report = {"ranks": findings, "problems": problems, "advice": advice}
    hand_back(report)
    return report


def diagnose(ranks: Findings) -> tuple[list[str], list[str]]:
    return _problems(ranks), _device_advice(ranks) + _job_advice(ranks)


def _grouped(ranks: Findings, values: Findings, key: str) -> dict[Any, str]:
    """For each value of `key` among the ranks' `values`, the ranks that have it."""
    groups = defaultdict(list)
    for number, found in enumerate(ranks):
        groups[values[number].get(key)].append(f"{number} on {found['host']}")
    return {
        value: f"rank {', '.join(names[:4])}" + f" and {len(names) - 4} more" * (len(names) > 4)
        for value, names in groups.items()
        if value is not None
    }


def _problems(ranks: Findings) -> list[str]:
    problems = []
    same = "Use one environment on every node."
    traits = [
        found | found["versions"] | {"kind": "GPU" if found["is_gpu"] else "CPU"} for found in ranks
    ]
    for what, key, remedy in (
        *((f"{name} version", name, same) for name in ranks[0]["versions"]),
        ("default precision", "precision", "Give --ds-config, or use one kind of node."),
        ("kind of device", "kind", "Give each a GPU."),
        ("corpus", "data", "Copy one prepared corpus to every node."),
    ):
        if len(groups := _grouped(ranks, traits, key)) > 1:
            listing = "; ".join(f"{value} ({names})" for value, names in groups.items())
            problems.append(f"The ranks differ in their {what}: {listing}. {remedy}")
    for key, remedy in (("data_problem", "--data"), ("out_problem", "--out")):
        for problem, names in _grouped(ranks, ranks, key).items():
            problems.append(f"On {names}: {problem} Put {remedy} where every node can reach it.")
    return problems


def _device_advice(ranks: Findings) -> list[str]:
    on_host = Counter(found["host"] for found in ranks)
    fastest = max(found["gflops"] for found in ranks)

    def advice(found: dict[str, Any]) -> dict[str, bool]:
        has_driver, neighbours = found["has_nvidia_driver"], on_host[found["host"]]
        return {
            "the machine has an NVIDIA driver, but this torch has no CUDA. Install a CUDA build.": (
                has_driver and not found["torch_has_cuda"]
            ),
            "torch sees no GPU, though the machine has a driver. Ask the scheduler for GPUs.": (
                has_driver and found["torch_has_cuda"] > found["is_gpu"]
            ),
            "some GPUs have no rank. Start one rank for each.": found["visible_gpus"] > neighbours,
            "there is no native bf16. Leave --ds-config out, or choose one without bf16.": (
                not found["native_bf16"]
            ),
            "there are more threads than CPUs. Start fewer ranks, or lower OMP_NUM_THREADS.": (
                found["threads"] * neighbours > found["cpus"]
            ),
            "matrix products are slow, and the others will wait. Look for other load, or "
            "avoid it.": found["gflops"] < _SLOW_SHARE * fastest,
            "shards are read too slowly for Transformer base. Copy the corpus to a local disk.": (
                found.get("read_tokens_per_second", inf) * _FLOPS_PER_TOKEN < 1e9 * found["gflops"]
            ),
        }

    applies = list(map(advice, ranks))
    groups = {text: _grouped(ranks, applies, text) for text in applies[0]}
    return [f"On {names[True]} {text}" for text, names in groups.items() if True in names]


def _job_advice(ranks: Findings) -> list[str]:
    first, hosts, advice = ranks[0], {found["host"] for found in ranks}, []
    if first["fallback"]:
        advice.append(
            f"Training would take the plain path, as the fast one fails: {first['fallback']}. It "
            "needs a C compiler, Python's headers, and a GPU that Triton supports."
        )
    if first["slurm_nodes"] > len(hosts):
        advice.append(
            f"The job has {first['slurm_nodes']} nodes, but its ranks are on {len(hosts)}. "
            "Start dstrain with srun."
        )
    if len(ranks) > 1:
        seconds = _GRADIENT_GB / first["all_reduce_gb_per_second"]
        tokens = 9 * seconds * 1e9 * sum(found["gflops"] for found in ranks) / _FLOPS_PER_TOKEN
        advice.append(
            f"Reducing Transformer base's gradients takes {seconds:.2g} s. To keep that under a "
            f"tenth of a step, set train.tokens_per_update to {round(tokens, -3):,.0f} or more."
        )
    if first.get("disk_free_gb", _LOW_DISK_GB) < _LOW_DISK_GB:
        advice.append(
            f"--out has {first['disk_free_gb']:.1f} GB free. A run needs up to 80 bytes for each "
            "parameter; lower average.keep or free some space."
        )
    if first["slurm_nodes"] and first["mlflow_is_a_file"]:
        advice.append(
            "Slurm jobs do not write to an SQLite MLflow. Run `dstrain mirror --watch` on their "
            "folders, or set MLFLOW_TRACKING_URI to a server."
        )
    return advice
