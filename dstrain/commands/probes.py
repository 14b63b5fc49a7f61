"""What one rank can find out about its machine, the network, the data and the output folder."""

import os
import shutil
import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dstrain.base.errors import UserError
from dstrain.base.files import exclusive
from dstrain.base.languages import Direction
from dstrain.config.recipe import load_recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentencepiece import SentencePieceTokenizer
from dstrain.data.sentences import Sentences, empty_block
from dstrain.model.initialisation import initialise
from dstrain.model.kernels.choice import allow_triton
from dstrain.model.transformer import Transformer
from dstrain.objectives.base import Row
from dstrain.objectives.translation import Translation
from dstrain.runtime.devices import (
    device_name,
    fastest_seconds,
    free_memory,
    has_native_bf16,
    matmul_rate,
)
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import can_record
from dstrain.tracking.address import is_local
from dstrain.tracking.provenance import code_versions
from dstrain.training.engine.ds_config import load_engine_settings
from dstrain.training.engine.fast_path import Sample, speed_up
from dstrain.training.engine.step import Step

_READING_SECONDS, _MATMUL_SECONDS, _STEPPING_SECONDS = 1.0, 0.5, 0.3
# A recipe, pieces and pairs that any device of the kind has room for.
_WORK = {"cuda": ("translate-base", 16000, 256), "cpu": ("translate-tiny", 8000, 16)}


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
        "all_reduce_gb_per_second": ranks.all_reduce_rate() / 1e9,
        "gflops": matmul_rate(device, settings.dtype, _MATMUL_SECONDS) / 1e9,
    } | _compare_paths(ranks, settings.dtype)
    if data is not None:
        findings |= _read(data, ranks)
    if out is not None:
        findings |= _write(Path(out).absolute(), ranks)
    return findings


def _read(data: str | Path, ranks: Ranks) -> dict[str, Any]:
    try:
        corpus = PreparedCorpus(data)
        if not corpus.manifest.splits:
            raise UserError(f"{corpus.location} holds only a vocabulary. Give a prepared corpus.")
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


def _compare_paths(ranks: Ranks, dtype: torch.dtype) -> dict[str, Any]:
    """Training's own comparison of the fast path with the plain one, on invented sentences."""
    device, rng = ranks.device, np.random.default_rng(0)
    name, pieces, pairs = _WORK[device.type]
    recipe = load_recipe(name)
    direction, special = Direction("zh", "ja"), SentencePieceTokenizer.special
    objective = Translation(
        Transformer(recipe.model, [pieces], direction, special), recipe.objective
    )
    initialise(objective.model, recipe.seed)
    step = Step(objective.to(device, dtype), [list(objective.parameters())], device)
    block = tuple(
        Sentences(rng.integers(max(special) + 1, pieces, lengths.sum()), lengths)
        for lengths in rng.integers(5, 50, (2, pairs))
    )
    sizes = [len(side.tokens) // 8 * 8 + 8 for side in block]
    sample = Sample(
        *(objective.collate([Row(each, direction, [0])], sizes) for each in (empty_block(2), block))
    )

    def tokens_per_second() -> float:
        seconds = fastest_seconds(
            lambda: list(step.passes(sample.real)), device, 2, _STEPPING_SECONDS
        )
        return sample.real.counts.tokens / seconds

    allow_triton(False)
    plain = tokens_per_second()
    compiles, replays = device.type == "cuda", can_record(device)
    with ranks.progress.unhurried():
        path = speed_up(step, [sample], ranks, dtype, compiles=compiles, replays=replays)
    fast = {"fast_tokens_per_second": tokens_per_second()} if path.replayed else {}
    return asdict(path) | {"plain_tokens_per_second": plain} | fast
