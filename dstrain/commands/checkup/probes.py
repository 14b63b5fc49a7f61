"""What one rank can find out about its machine, the network, the data and the output folder."""

import os
import shutil
import time
import uuid
from pathlib import Path
from typing import Any

import torch

from dstrain.base.errors import UserError
from dstrain.base.files import exclusive
from dstrain.commands.checkup.speeds import compare_paths
from dstrain.data.prepared import PreparedCorpus
from dstrain.runtime.devices import device_name, free_memory, has_native_bf16, matmul_rate
from dstrain.runtime.ranks import Ranks
from dstrain.tracking.address import is_local
from dstrain.tracking.provenance import code_versions
from dstrain.training.engine.ds_config import load_engine_settings

_READING_SECONDS, _MATMUL_SECONDS = 1.0, 0.5


def examine(ranks: Ranks, data: str | Path | None, out: str | Path | None) -> dict[str, Any]:
    """All ranks must call this together. They measure at the same time, as they would train."""
    device = ranks.device
    settings = load_engine_settings(None, device)
    findings = {
        "host": ranks.hosts[ranks.rank],
        "versions": code_versions(),
        "device": device_name(device),
        "is_gpu": device.type == "cuda",
        "visible_gpus": torch.cuda.device_count(),
        "has_nvidia_driver": Path("/proc/driver/nvidia/version").exists(),
        "torch_has_cuda": torch.version.cuda is not None,
        "threads": torch.get_num_threads(),
        "cpus": os.cpu_count(),
        "free_gb": free_memory(device, ranks.on_this_machine) / 1e9,
        "native_bf16": has_native_bf16(device),
        "precision": settings.precision,
        "slurm_nodes": int(os.environ.get("SLURM_JOB_NUM_NODES", 0)),
        "mlflow_is_a_file": is_local(),
    }
    findings["all_reduce_gb_per_second"] = ranks.all_reduce_rate() / 1e9
    findings["gflops"] = matmul_rate(device, settings.dtype, _MATMUL_SECONDS) / 1e9
    findings |= compare_paths(ranks, settings.dtype)
    if data is not None:
        findings |= _read(data, ranks)
    if out is not None:
        findings |= _write(Path(out).absolute(), ranks)
    return findings


def _read(data: str | Path, ranks: Ranks) -> dict[str, Any]:
    try:
        corpus = PreparedCorpus(data)
        for split in corpus.manifest.splits:
            corpus.check_sizes(split)
        split, entry = next(iter(corpus.manifest.splits.items()))
        corpus.read_block(split, 0)  # The first read imports webdataset.
        start, size, tokens = time.perf_counter(), 0, 0
        for index in ranks.share(range(len(entry.blocks))) or [0]:
            tokens += sum(len(side.tokens) for side in corpus.read_block(split, index))
            size += entry.blocks[index].size
            if (seconds := time.perf_counter() - start) > _READING_SECONDS:
                break
    except (UserError, OSError) as error:
        return {"data_problem": str(error)}
    return {
        "data": corpus.manifest.fingerprint(split),
        "read_mb_per_second": size / seconds / 1e6,
        "read_tokens_per_second": tokens / seconds,
    }


def _write(out: Path, ranks: Ranks) -> dict[str, Any]:
    """Rank 0 makes a folder beside the run, and every rank must be able to write into it."""
    existing = next(folder for folder in (out, *out.parents) if folder.exists())
    probe = Path(ranks.first(str(existing / f".dstrain-doctor-{uuid.uuid4().hex}")))
    findings: dict[str, Any] = {}
    for is_turn in (ranks.is_first, not ranks.is_first):
        try:
            if is_turn and ranks.is_first:
                with exclusive(probe):
                    findings["disk_free_gb"] = shutil.disk_usage(probe).free / 1e9
            elif is_turn:
                (probe / str(ranks.rank)).write_text("here")
        except OSError as error:
            findings["out_problem"] = f"Cannot write to, or lock, {existing}: {error.strerror}."
        ranks.gather(None)
    if ranks.is_first:
        shutil.rmtree(probe, ignore_errors=True)
    return findings
