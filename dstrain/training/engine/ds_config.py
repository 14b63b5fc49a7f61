"""From any DeepSpeed JSON file to one that trains correctly.

The file decides how an update is computed: stage, offload, precision, buckets. The recipe decides
what the update is, so that every file gives the same model.
"""

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hjson
import torch

from dstrain.base.errors import UnsupportedError, UserError
from dstrain.base.variables import NATIVE_ONLY
from dstrain.config.recipe import flatten
from dstrain.config.shipped import find_file
from dstrain.runtime.devices import DTYPES, has_native_bf16, has_native_fp16

_RECIPE_KEYS = {
    "optimizer": "optimizer.*",
    "scheduler": "schedule.*",
    "gradient_clipping": "optimizer.clip_norm",
    "train_batch_size": "train.tokens_per_update",
    "gradient_accumulation_steps": "train.tokens_per_update",
    "train_micro_batch_size_per_gpu": "train.micro_batch_tokens",
    "activation_checkpointing": "train.activation_checkpointing",
}
_LOSSY = "it rounds weights, gradients or optimiser state that must stay exact"
_OTHER_ENGINE = "dstrain trains with data parallelism and its own optimiser"
_REFUSED = {
    "bf16.bf16_master_weights_and_grads": _LOSSY,
    "bf16.bf16_optimizer_states": _LOSSY,
    "fp16.fp16_master_weights_and_grads": _LOSSY,
    "zero_optimization.zero_quantized_weights": _LOSSY,
    "zero_optimization.zero_quantized_gradients": _LOSSY,
    "zero_optimization.zenflow": _OTHER_ENGINE,
    "zero_optimization.reflow": _OTHER_ENGINE,
    "zero_optimization.offload_optimizer.super_offload": _OTHER_ENGINE,
    "tensor_parallel.autotp_size": _OTHER_ENGINE,
    "compile.deepcompile": _OTHER_ENGINE,
    "hybrid_engine.enabled": _OTHER_ENGINE,
    "autotuning.enabled": _OTHER_ENGINE,
    "amp.enabled": "it needs Apex; enable bf16 or fp16 instead",
}
# DeepSpeed's 5e8 elements exceed our models: nothing would overlap, and buffers would dwarf them.
_BUCKET_ELEMENTS = 25_000_000
# For each parameter: the weight and its gradient's copies; the master weight and optimiser state.
_STAGE_1_BYTES, _PARTITIONED_BYTES = 14, 20


@dataclass(frozen=True)
class EngineSettings:
    name: str
    config: dict[str, Any]
    stage: int
    precision: str
    offload: list[str]
    corrections: list[str]

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]


def _fast_half_precisions(device: torch.device | None) -> dict[str, bool]:
    """In order of preference."""
    return {
        "bf16": device is None or has_native_bf16(device),
        "fp16": device is None or (device.type == "cuda" and has_native_fp16(device)),
    }


def default_name(device: torch.device | None, ranks: int = 1, parameters: int = 0) -> str:
    # Only stages 0 and 1 are replayed. Stage 2 is for a model that needs its gradients partitioned.
    stage = 1
    if device is not None and device.type == "cuda" and ranks > 1 and parameters:
        needed = parameters * (_STAGE_1_BYTES + _PARTITIONED_BYTES / ranks)
        stage += needed > torch.cuda.get_device_properties(device).total_memory / 2
    halves = (name for name, is_fast in _fast_half_precisions(device).items() if is_fast)
    return next((f"zero{stage}_{name}" for name in halves), "zero0_fp32")


def load_engine_settings(
    name: str | Path | None, device: torch.device | None, ranks: int = 1, parameters: int = 0
) -> EngineSettings:
    """With no `device`, only what would be wrong on every device is refused."""
    path = find_file(
        name or default_name(device, ranks, parameters), "DeepSpeed config", "ds_configs", ".json"
    )
    config = _read(path)
    _refuse_misspelt_sections(config, path)
    corrections = [
        f"{key} is ignored; the recipe's {recipe_key} applies"
        for key, recipe_key in _RECIPE_KEYS.items()
        if _is_explicit(config.pop(key, None))
    ]
    try:
        _resolve_auto_precision(config, device)
        config = _without_auto(config)
        for key, reason in _REFUSED.items():
            if _lookup(config, key):
                raise UserError(f"{path}: {key} is not supported, as {reason}. Remove it.")
        zero = config.setdefault("zero_optimization", {})
        offload = _offloaded(zero, path)
        precision = _correct_precision(config, path, device, corrections)
        _correct_reduction(config, corrections)
    except (AttributeError, TypeError) as error:
        raise UserError(f"{path}: a section or value has the wrong type ({error}).") from error
    # Emulation suits a test, but would make a study's timings meaningless and its hours many.
    if (
        precision == "bf16"
        and NATIVE_ONLY in os.environ
        and not _fast_half_precisions(device)["bf16"]
    ):
        raise UnsupportedError(f"{path.name} asks for bf16, which this device can only emulate.")
    return EngineSettings(path.stem, config, zero.get("stage", 0), precision, offload, corrections)


def _read(path: Path) -> dict[str, Any]:
    try:
        # DeepSpeed reads its files with hjson too, so comments and trailing commas work.
        config = hjson.loads(path.read_text("utf-8-sig"), object_pairs_hook=dict)
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(config, dict) or not config:
        raise UserError(f"{path} is empty or no DeepSpeed config. Give a JSON object of settings.")
    for key, value in flatten(config).items():
        is_switch = key.endswith(".enabled") or str(value).lower() in ("true", "false")
        # DeepSpeed takes any text, "false" too, for true.
        if is_switch and isinstance(value, str) and value != "auto":
            raise UserError(f"{path}: {key} is the text {value!r}. Write true or false, unquoted.")
    if "bfloat16" in config:
        config["bf16"] = config.pop("bfloat16")
    if isinstance(config.get("zero_optimization"), bool):
        config["zero_optimization"] = {"stage": int(config["zero_optimization"])}
    return config


def _refuse_misspelt_sections(config: dict[str, Any], path: Path) -> None:
    """DeepSpeed ignores a key that it does not know, and would train at stage 0 in fp32."""
    sections = ["zero_optimization", "bf16", "fp16", "torch_autocast", "data_types"]
    for key in config.keys() - set(sections):
        if close := get_close_matches(key.lower(), sections, n=1, cutoff=0.75):
            raise UserError(f"{path}: DeepSpeed has no section {key}. Did you mean {close[0]}?")


def _lookup(config: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        config = (config or {}).get(key)
    return config


def _is_explicit(value: Any) -> bool:
    if isinstance(value, dict):
        return "type" in value or any(map(_is_explicit, value.values()))
    return value not in (None, "auto")


def _without_auto(section: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in section.items()
        if value not in ("auto", None)
    }


def _resolve_auto_precision(config: dict[str, Any], device: torch.device | None) -> None:
    usable = _fast_half_precisions(device)
    is_chosen = any(
        _lookup(config, f"{key}.enabled") is True for key in (*usable, "torch_autocast")
    )
    for precision, is_usable in usable.items():
        if _lookup(config, f"{precision}.enabled") == "auto":
            config[precision]["enabled"] = is_usable and not is_chosen
            is_chosen |= is_usable


def _offloaded(zero: dict[str, Any], path: Path) -> list[str]:
    stage = zero.get("stage", 0)
    if stage not in range(4):
        raise UserError(f"{path}: zero_optimization.stage must be 0, 1, 2 or 3, not {stage!r}.")
    offload = []
    for part, old_key, lowest_stage in (
        ("optimizer", "cpu_offload", 1),
        ("param", "cpu_offload_param", 3),
    ):
        if zero.pop(old_key, False):
            zero[f"offload_{part}"] = {"device": "cpu"}
        section = zero.get(f"offload_{part}", {})
        if section.get("device", "none") == "none":
            zero.pop(f"offload_{part}", None)
            continue
        key = f"{path}: zero_optimization.offload_{part}"
        if section["device"] != "cpu" or section.get("ratio", 1) != 1:
            raise UserError(f'{key} supports only whole offload to "cpu". Change device or ratio.')
        if stage < lowest_stage:
            raise UserError(
                f"{key} needs stage {lowest_stage} or higher. Raise it, or remove the key."
            )
        offload.append(part)
    return offload


def _correct_precision(
    config: dict[str, Any], path: Path, device: torch.device | None, corrections: list[str]
) -> str:
    zero = config["zero_optimization"]
    native = [name for name in ("bf16", "fp16") if _lookup(config, f"{name}.enabled")]
    if len(native) > 1:
        raise UserError(f"{path} enables both bf16 and fp16. Keep one.")
    if _lookup(config, "torch_autocast.enabled"):
        if not native and _lookup(config, "torch_autocast.dtype") in ("bfloat16", "bf16"):
            config["torch_autocast"]["dtype"] = "bfloat16"
            return "bf16"
        del config["torch_autocast"]
        native = native or ["fp16"]
        config.setdefault(native[0], {})["enabled"] = True
        corrections.append(f"{native[0]} replaces torch_autocast, which clips scaled gradients")
    if not native:
        config.pop("data_types", None)
        return "fp32"
    (precision,) = native
    if precision == "fp16" and device is not None and not has_native_fp16(device):
        raise UnsupportedError(
            f"{path.name} asks for fp16, which this device lacks. Use an fp32 or bf16 config."
        )
    if zero.get("stage", 0) == 0:
        zero["stage"] = 1
        corrections.append(f"stage 1 replaces stage 0, whose {precision} updates are wrong")
    if precision == "bf16":
        if _lookup(config, "data_types.grad_accum_dtype") not in (None, "fp32"):
            corrections.append("gradients accumulate in fp32, since bf16 loses small ones")
        config.setdefault("data_types", {})["grad_accum_dtype"] = "fp32"
        # Without this, stages 1 and 2 apply a NaN gradient.
        config["bf16"]["check_grad_overflow"] = True
    return precision


def _correct_reduction(config: dict[str, Any], corrections: list[str]) -> None:
    zero = config["zero_optimization"]
    if zero.get("stage", 0) < 2 and zero.pop("overlap_comm", False):
        corrections.append("overlap_comm is off, since stages 0 and 1 reduce once per update")
    if not zero.pop("compute_grad_norm", True):
        corrections.append("compute_grad_norm is on, since clipping and skipping need it")
    if config.pop("gradient_allreduce_op", "mean") != "mean":
        corrections.append("gradient_allreduce_op is ignored; dstrain scales the loss itself")
    zero.setdefault("reduce_bucket_size", _BUCKET_ELEMENTS)
    zero.setdefault("allgather_bucket_size", _BUCKET_ELEMENTS)
    if zero.get("stage") == 3:
        # DeepSpeed would keep up to a billion gathered weights, and so partition none of ours.
        zero.setdefault("sub_group_size", _BUCKET_ELEMENTS)
        for key in ("max_live_parameters", "max_reuse_distance", "prefetch_bucket_size"):
            zero.setdefault(f"stage3_{key}", zero.pop(key, _BUCKET_ELEMENTS))
