"""How long a run with no limit trains."""

import json

import pytest
from support import train_tiny

from dstrain.config.recipe import load_recipe
from dstrain.training import duration


@pytest.mark.parametrize(
    ("recipe", "keys", "tokens", "epochs"),
    [
        ("translate-tiny", {}, 1e6, 40),
        ("translate-tiny", {}, 1e3, 100),
        ("translate-tiny", {}, 1e9, 3),
        ("translate-base", {}, 1e9, 20),
        ("mask-predict-big", {}, 1e3, 100),
        ("translate-tiny", {"train.default_epochs": 7}, 1e6, 7),
        ("translate-tiny", {"train.max_epochs": 2}, 1e6, 2),
        ("translate-tiny", {"train.max_steps": 2}, 1e6, None),
        ("imamura-transformer", {}, 1e6, 1000),
    ],
)
def test_epochs_follow_the_corpus_and_the_model_unless_given(recipe, keys, tokens, epochs):
    assert duration.epoch_limit(load_recipe(recipe, keys).train, 4_000_000, tokens) == epochs


def test_a_run_trains_for_its_epochs_and_keeps_them(data, tmp_path, monkeypatch):
    keys = {"train.max_steps": None, "train.tokens_per_update": 16000}
    monkeypatch.setattr(duration, "_MOST_EPOCHS", 4)
    first = train_tiny(data, tmp_path, keys)
    assert first["epoch"] == pytest.approx(4.1, abs=0.15)
    assert json.loads((tmp_path / "run.json").read_text())["recipe"]["train"]["default_epochs"] == 4
    monkeypatch.setattr(duration, "_MOST_EPOCHS", 5)
    assert train_tiny(data, tmp_path, keys)["steps"] == first["steps"]
