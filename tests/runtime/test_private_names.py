"""These fail when an upgrade of torch or DeepSpeed moves a private name that dstrain uses."""

import re
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from support import ROOT, give_cpu_fp16, tiny_task

from dstrain.runtime import torch_private
from dstrain.runtime.joining import join_ranks
from dstrain.training.engine import deepspeed_private
from dstrain.training.engine.ds_config import load_engine_settings
from dstrain.training.engine.engine import Engine


def test_only_one_file_reaches_into_each_library():
    private = re.compile(r"\b(torch|dist|deepspeed|F|nn)(\.\w+)*\._(?!_version__|_name__)\w")
    users = {
        path.name for path in (ROOT / "dstrain").rglob("*.py") if private.search(path.read_text())
    }
    assert users == {"torch_private.py", "deepspeed_private.py"}


def test_torchs_private_names(monkeypatch):
    join_ranks()
    assert {torch_private.cpu_has_bf16(), torch_private.cpu_has_fp16()} <= {True, False}
    torch_private.copy_each(copies := [torch.zeros(2)], [torch.ones(2, dtype=torch.bfloat16)])
    assert copies[0].tolist() == [1, 1]
    torch_private.default_store().set("probe", "here")
    before = torch_private.collectives_entered()
    dist.all_reduce(torch.zeros(1))
    assert torch_private.collectives_entered() == before + 1
    for name in ("default_pg_timeout", "default_pg_nccl_timeout"):
        monkeypatch.setattr(dist.distributed_c10d, name, None)
    torch_private.set_group_timeout(timeout := timedelta(hours=7))
    given = dist.new_group()._get_backend(torch.device("cpu")).options._timeout
    assert given.seconds == timeout.seconds


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_deepspeeds_private_names(data, monkeypatch, stage):
    give_cpu_fp16(monkeypatch, True)
    task, ranks = tiny_task(data), join_ranks()
    objective, copy = task.new_objective(), task.new_objective().model
    expected = {name: weight.clone() for name, weight in objective.model.state_dict().items()}
    settings = load_engine_settings(f"zero{stage}_fp16", ranks.device)
    engine = Engine(objective, task.recipe.optimizer, settings, ranks)
    engine.copy_weights_to(copy)
    torch.testing.assert_close(copy.state_dict(), expected, rtol=0, atol=0)
    assert tuple(engine.loss_scaler_state) == deepspeed_private.LOSS_SCALER_STATE
