"""ZeRO-3's own `linear`, and `train --profile`."""

import json

import pytest
import torch
from support import assert_same_run, run_cli, train_arguments, train_tiny


def test_zero3_has_its_own_linear_only_while_it_trains(data, tmp_path):
    plain, used = torch._C._nn.linear, set()

    def note(module, _):
        if isinstance(module, torch.nn.Linear) and hasattr(module.weight, "ds_id"):
            used.add(torch.nn.functional.linear)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        train_tiny(data, tmp_path, ds_config="zero3_fp32")
    assert used and plain not in used and torch.nn.functional.linear is plain


@pytest.mark.slow
def test_profile_writes_a_trace_and_changes_nothing(data, tmp_path):
    settings, run = {"train.max_steps": 10}, tmp_path / "profiled"
    done = run_cli(*train_arguments(data, run, settings, "--profile"))
    assert done.returncode == 0
    for kind in ("matrix products", "attention", "optimiser", "the whole step"):
        assert kind in done.stderr
    events = json.loads((run / "profile" / "rank-0.json").read_text())["traceEvents"]
    assert len({each["name"] for each in events if each["name"].startswith("ProfilerStep")}) == 3
    train_tiny(data, tmp_path / "plain", settings)
    assert_same_run(run, tmp_path / "plain")
