"""The results that are printed as tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from dstrain.base.messages import printable

_FINDINGS = {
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
_TIME = {
    "devices": ("devices", "{}"),
    "steps": ("steps", "{:,}"),
    "tokens_per_second": ("tokens/s", "{:,.0f}"),
    "communication_share": ("communication", "{:.0%}"),
    "hours": ("hours", "{:,.3f}"),
    "device_hours": ("device-hours", "{:,.3f}"),
    "cost": ("cost", "{:,.2f}"),
}
_MEMORY = {
    "devices": ("devices", "{}"),
    "zero_stage": ("ZeRO stage", "{}"),
    "peak_memory_gb": ("peak GB", "{:.2f}"),
    "largest_micro_batch_tokens": ("largest micro-batch", "{:,} tokens"),
    "basis": ("peak is", "{}"),
}


def _table(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> str:
    body = [
        [
            printable(form.format(row[key])) if key in row else ""
            for key, (_, form) in columns.items()
        ]
        for row in rows
    ]
    titles = [title for title, _ in columns.values()]
    return tabulate(body, titles, disable_numparse=True, stralign="right")


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    yield from _of_study(plan) if "stages" in plan else _of_recipe(plan)
    if plan["may_stop_early"]:
        yield "valid.patience may end training sooner. Set train.max_steps to plan for that."


def _of_recipe(plan: dict[str, Any]) -> list[str]:
    memory = [
        row | {"basis": "measured" if row["is_measured"] else "projected"} for row in plan["memory"]
    ]
    return [
        "Measured, in {steps} steps on one {device} with {ds_config}: {parameters:,} parameters, "
        "a peak of {peak_memory_gb:.2f} GB,\nstart-up {start_seconds:.1f} s, a validation "
        "{validation_seconds:.1f} s, a save {save_seconds:.2f} s.".format(**plan["measured"]),
        "\nMemory on each device:",
        _table(memory, _MEMORY),
        f"\nProjected from the measured step, with an all-reduce of {plan['bandwidth']:g} GB/s "
        "(--bandwidth; `dstrain doctor` measures it):",
        _table(plan["time"], _TIME),
        *[row["warning"] for row in plan["time"] if row["warning"]][:1],
    ]


def _of_study(plan: dict[str, Any]) -> list[str]:
    columns = {"stage": ("stage", "{}"), "parameters": ("parameters", "{:,}")}
    columns |= {"peak_memory_gb": _MEMORY["peak_memory_gb"]} | _TIME
    stages = [row | {"stage": row["stage"] + " (done)" * row["is_done"]} for row in plan["stages"]]
    return [
        "Parameters, and speed and memory on one device, are measured. The rest is projected.",
        _table(stages, columns),
        *(printable(f"{row['stage']}: {row['warning']}") for row in stages if row["warning"]),
        "Training still to do: {device_hours:,.2f} device-hours, costing {cost:,.2f}. That is at "
        "least {hours_here:,.2f} hours on the {devices_here} devices here, and "
        "{longest_chain_hours:,.2f} with as many as it can use.".format(**plan),
    ]


def _study_lines(study: dict[str, Any]) -> Iterator[str]:
    rows = [{key: printable(text) for key, text in stage.items()} for stage in study["stages"]]
    yield tabulate(rows, "keys", disable_numparse=True)
    yield from (f"\n{script}" for script in study.get("scripts", []))


def _status_lines(rows: list[dict[str, str]]) -> Iterator[str]:
    return _study_lines(
        {"stages": [{key: row[key] for key in row if key != "after"} for row in rows]}
    )


def _doctor_lines(report: dict[str, Any]) -> Iterator[str]:
    ranks = report["ranks"]
    columns = {key: title for key, title in _FINDINGS.items() if key in ranks[0]}
    rows = [[number, *map(found.get, columns)] for number, found in enumerate(ranks)]
    yield ", ".join(f"{name} {version}" for name, version in ranks[0]["versions"].items())
    yield tabulate(rows, ["rank", *columns.values()], floatfmt=".1f")
    if len(ranks) > 1:
        yield f"All-reduce: {ranks[0]['all_reduce_gb_per_second']:.2f} GB/s"
    yield from (f"Advice: {text}" for text in report["advice"])
    yield from [f"Problem: {text}" for text in report["problems"]] or ["No problem found."]


TABLES: dict[str, Callable[[Any], Iterator[str]]] = {
    "doctor": _doctor_lines,
    "plan": _plan_lines,
    "study": _study_lines,
} | dict.fromkeys(["status", "cancel"], _status_lines)
