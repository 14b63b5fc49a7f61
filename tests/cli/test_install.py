"""The wheel, the demo and the command line, as a new user meets them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, refusal, run_cli, summary

from dstrain.config.recipe import known_keys


@pytest.mark.slow
def test_the_wheel_holds_the_shipped_files_and_runs_the_demo(installed, tmp_path):
    for folder in ("dstrain/recipes", "dstrain/study_files", "ds_configs", "slurm"):
        assert set(os.listdir(installed / "dstrain" / Path(folder).name)) == set(
            os.listdir(ROOT / folder)
        )
    environment = os.environ | {"PYTHONPATH": str(installed)}
    report = subprocess.check_output(
        [installed / "bin" / "dstrain", "demo"], cwd=tmp_path, env=environment, encoding="utf-8"
    )
    assert "synthetic" in report and "mlflow server" in report and "test BLEU" in report
    for pair in ("zh-ja", "ja-en"):
        assert summary(tmp_path / "dstrain-demo" / pair / "run")["dev_bleu"] > 90
    # Only a checkout knows its commit, so this shows that the wheel's code ran.
    assert '"commit"' not in (tmp_path / "dstrain-demo" / "zh-ja" / "run" / "run.json").read_text()


def test_help_imports_nothing_heavy():
    done = run_cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "translate" in done.stdout
    assert not any(name in done.stderr for name in ("torch", "numpy", "pydantic"))


def test_command_line_mistakes_are_one_message(capfd):
    assert "Did you mean train?" in refusal(capfd, "trian")
    assert "--out" in refusal(capfd, "train", "translate-tiny", "--data", "x")


def test_imports_follow_the_architecture():
    """pyproject.toml has the layers, and each library's sole importer."""
    # In a process of its own, as it disables every logger.
    program = "from importlinter.cli import lint_imports as lint; exit(lint(no_cache=True))"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


def test_every_recipe_key_is_documented():
    manual = (ROOT / "docs" / "recipes.md").read_text("utf-8")
    assert [key for key in known_keys() if f"`{key}`" not in manual] == []
