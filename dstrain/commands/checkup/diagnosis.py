"""From every rank's findings to what the user should change, and to a table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

Findings = Sequence[dict[str, Any]]

_SLOW_SHARE = 0.7
# Transformer base: its arithmetic per token, and its gradients in fp32.
_FLOPS_PER_TOKEN, _GRADIENT_GB = 2e8, 0.25
_LOW_DISK_GB = 20
_COLUMNS = {
    "host": "host",
    "device": "device",
    "threads": "threads",
    "free_gb": "free GB",
    "native_bf16": "native bf16",
    "precision": "precision",
    "gflops": "matmul GFLOP/s",
    "plain_tokens_per_second": "plain tokens/s",
    "fast_tokens_per_second": "fast tokens/s",
    "read_mb_per_second": "shards MB/s",
}


def diagnose(ranks: Findings) -> tuple[list[str], list[str]]:
    return _problems(ranks), _device_advice(ranks) + _job_advice(ranks)


def _grouped(ranks: Findings, value: Callable[[dict[str, Any]], Any]) -> dict[Any, str]:
    """For each value, the ranks that have it."""
    groups = defaultdict(list)
    for number, found in enumerate(ranks):
        groups[value(found)].append(f"{number} on {found['host']}")
    return {
        key: f"rank {', '.join(names[:4])}" + f" and {len(names) - 4} more" * (len(names) > 4)
        for key, names in groups.items()
        if key is not None
    }


def _problems(ranks: Findings) -> list[str]:
    problems = []
    same = "Use one environment on every node."
    for what, value, remedy in (
        *((f"{name} version", _version(name), same) for name in ranks[0]["versions"]),
        ("default precision", _field("precision"), "Give --ds-config, or use one kind of node."),
        ("kind of device", lambda found: "GPU" if found["is_gpu"] else "CPU", "Give each a GPU."),
        ("corpus", _field("data"), "Copy one prepared corpus to every node."),
    ):
        if len(groups := _grouped(ranks, value)) > 1:
            listing = "; ".join(f"{key} ({names})" for key, names in groups.items())
            problems.append(f"The ranks differ in their {what}: {listing}. {remedy}")
    for key, remedy in (("data_problem", "--data"), ("out_problem", "--out")):
        for problem, names in _grouped(ranks, _field(key)).items():
            problems.append(f"On {names}: {problem} Put {remedy} where every node can reach it.")
    return problems


def _field(key: str) -> Callable[[dict[str, Any]], Any]:
    return lambda found: found.get(key)


def _version(name: str) -> Callable[[dict[str, Any]], Any]:
    return lambda found: found["versions"].get(name)


def _device_advice(ranks: Findings) -> list[str]:
    on_host = Counter(found["host"] for found in ranks)
    fastest = max(found["gflops"] for found in ranks)
    rules: dict[str, Callable[[dict[str, Any]], bool]] = {
        "the machine has an NVIDIA driver, but this torch has no CUDA. Install a CUDA build.": (
            lambda found: found["has_nvidia_driver"] and not found["torch_has_cuda"]
        ),
        "torch sees no GPU, though the machine has a driver. Ask the scheduler for GPUs.": (
            lambda found: found["has_nvidia_driver"] and found["torch_has_cuda"] > found["is_gpu"]
        ),
        "some GPUs have no rank. Start one rank for each.": (
            lambda found: found["visible_gpus"] > on_host[found["host"]]
        ),
        "there is no native bf16. Leave --ds-config out, or choose one without bf16.": (
            lambda found: not found["native_bf16"]
        ),
        "there are more threads than CPUs. Start fewer ranks, or lower OMP_NUM_THREADS.": (
            lambda found: found["threads"] * on_host[found["host"]] > found["cpus"]
        ),
        "matrix products are slow, and the others will wait. Look for other load, or avoid it.": (
            lambda found: found["gflops"] < _SLOW_SHARE * fastest
        ),
        "shards are read too slowly for Transformer base. Copy the corpus to a local disk.": (
            lambda found: (
                found.get("read_tokens_per_second", float("inf")) * _FLOPS_PER_TOKEN
                < 1e9 * found["gflops"]
            )
        ),
    }
    return [
        f"On {names} {text}"
        for text, applies in rules.items()
        if (names := _grouped(ranks, applies).get(True))
    ]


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


def as_text(report: dict[str, Any]) -> str:
    ranks = report["ranks"]
    columns = {key: title for key, title in _COLUMNS.items() if key in ranks[0]}
    rows = [[number, *map(found.get, columns)] for number, found in enumerate(ranks)]
    lines = [", ".join(f"{name} {version}" for name, version in ranks[0]["versions"].items())]
    lines.append(tabulate(rows, ["rank", *columns.values()], floatfmt=".1f"))
    if len(ranks) > 1:
        lines.append(f"All-reduce: {ranks[0]['all_reduce_gb_per_second']:.2f} GB/s")
    lines += [f"Advice: {text}" for text in report["advice"]]
    lines += [f"Problem: {text}" for text in report["problems"]] or ["No problem found."]
    return "\n".join(lines)
