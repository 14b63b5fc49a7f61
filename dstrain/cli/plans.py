"""A plan as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from dstrain.base.messages import printable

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


def plan_text(plan: dict[str, Any]) -> str:
    lines = _of_study(plan) if "stages" in plan else _of_recipe(plan)
    if plan["may_stop_early"]:
        lines.append(
            "valid.patience may end training sooner. Set train.max_steps to plan for that."
        )
    return "\n".join(lines)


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
