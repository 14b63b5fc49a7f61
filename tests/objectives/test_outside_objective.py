"""An objective that a recipe names as `module:Class`."""

import json
import sys

import pytest
from support import (
    assert_same_run,
    metrics,
    refusal,
    train_arguments,
    train_tiny,
    train_until_crash,
)
from taping import taped

import dstrain

OUTSIDE = {"objective.name": "outside_objective:SmallStates", "checkpoint.every_steps": 2}


def test_it_trains_resumes_and_reports_and_its_model_imports_nothing(data, tmp_path, monkeypatch):
    settings, run = OUTSIDE | {"objective.penalty": "0.5"}, tmp_path / "run"
    train_tiny(data, tmp_path / "whole", settings)
    train_tiny(data, tmp_path / "plain")
    (first, *_), (size, *_) = (metrics(tmp_path / "whole", key) for key in ("loss", "state_size"))
    assert first == pytest.approx(metrics(tmp_path / "plain")[0] + 0.5 * size)
    with taped():
        train_until_crash(data, run, settings, 5)
        with pytest.raises(dstrain.UserError, match=r"objective.penalty was 0.5, now 0.01"):
            train_tiny(data, run, OUTSIDE)
        train_tiny(data, run, settings)
    assert_same_run(run, tmp_path / "whole")
    assert json.loads((run / "run.json").read_text())["recipe"]["objective"]["penalty"] == 0.5

    # From here on, importing the module would fail.
    monkeypatch.setitem(sys.modules, "outside_objective", None)
    dstrain.evaluate(run, data=data, split="dev", beam=1)
    dstrain.report([run, tmp_path / "plain"], out=tmp_path / "report")
    assert "run" in (tmp_path / "report" / "report.csv").read_text("utf-8-sig").splitlines()[1]
    train_tiny(data, tmp_path / "child", {"train.max_steps": 1}, init=run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective.name": "nowhere:Nothing"}, "No module named 'nowhere'"),
        ({"objective.name": "json:loads"}, "is no objective"),
        ({"objective.name": "outside_objective:WithHead"}, "parameters of its own"),
        ({"objective.name": "mask_predict"}, "mask-predict"),
        (OUTSIDE | {"objective.penalti": 1}, "Unknown key objective.penalti"),
        (OUTSIDE | {"objective.penalty": "much"}, "objective.penalty='much' is not valid"),
        (OUTSIDE | {"model.decoder_layers": 0}, "needs model.decoder_layers above 0"),
        ({"objective.glancing": 0.5}, "needs objective.glancing left out"),
        ({"objective.label_smothing": 0}, "Did you mean objective.label_smoothing?"),
        ({"objective.window": 1}, "objective.window='1' is not valid"),
    ],
)
def test_mistakes_in_an_objective_are_named(data, tmp_path, capfd, settings, message):
    assert message in refusal(capfd, *train_arguments(data, tmp_path, settings))
