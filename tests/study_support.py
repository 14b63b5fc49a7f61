"""Helpers of the tests that run studies."""

import csv
import json
import os
from pathlib import Path

from mlflow import MlflowClient
from support import TINY

SETTINGS = {key: value for key, value in TINY.items() if key != "model.decoder_layers"}
ONE_LAYER = {"model.decoder_layers": 1}


def study_file(folder, experiment=None, **content):
    tracking = {"tracking": {"mlflow": True, "experiment": experiment}} if experiment else {}
    settings = SETTINGS | {"tracking.price_per_device_hour": 2} | tracking
    defaults = {"data": {"text": {"vocab_size": 600}}, "settings": settings}
    path = folder / "trial.yaml"
    path.write_text(json.dumps(defaults | {"evaluate": {"beam": 1}} | content))
    return path


def stage(settings=None, **keys):
    return {"recipe": "translate-tiny", "settings": ONE_LAYER | (settings or {})} | keys


def study_arguments(file, text, out, *more):
    splits = [f"--{split}={text / split}" for split in ("train", "dev", "test")]
    mono = [f"--mono={language}={text}/mono.{language}" for language in ("zh", "ja")]
    return ["study", str(file), "--src=zh", "--tgt=ja", *splits, *mono, f"--out={out}", *more]


def report_rows(folder):
    with Path(folder, "report.csv").open(encoding="utf-8", newline="") as stream:
        return {row["system"]: row for row in csv.DictReader(stream)}


def mlflow_runs(experiment):
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def results_with_times(out):
    files = [*out.glob("data/*/manifest.json"), *out.glob("runs/*/summary.json")]
    return {path: path.stat().st_mtime_ns for path in [*files, *out.glob("runs/*/*/*/scores.json")]}
