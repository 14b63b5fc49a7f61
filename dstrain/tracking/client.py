"""The connection to MLflow, and finding each of dstrain's runs there exactly once."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import lock, staged
from dstrain.tracking.address import SQLITE, database_file, tracking_uri
from dstrain.tracking.lease import Lease

MLFLOW_LOCK_NAME = ".mlflow.lock"
_ID_TAG = "dstrain.id"
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class DeletedExperiment(UserError):
    """MLflow keeps its name taken until `mlflow gc`."""


def describe_problem(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    # MLflow's messages quote the URI, which may hold a password.
    return getattr(error, "error_code", None) or type(error).__name__


def set_mlflow_defaults() -> None:
    """Before MLflow is imported, which would start its telemetry."""
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)


class Client:
    def __init__(self) -> None:
        set_mlflow_defaults()
        self._uri = tracking_uri()
        self.database = database_file(self._uri)
        self._lease = Lease(self.database) if self.database else None

    def close(self) -> None:
        if self._lease:
            self._lease.release()

    def keep_database(self) -> None:
        if self._lease:
            self._lease.renew()

    @cached_property
    def mlflow(self) -> Any:
        """Connects at first use, and tries again for as long as that fails."""
        from mlflow import MlflowClient

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self.keep_database()
        if self.database is not None and not self.database.exists():
            # Two creators crash each other, and a killed one leaves tables that MLflow cannot open.
            with lock(Path(f"{self.database}.lock")):
                if not self.database.exists():
                    with staged(self.database) as staging:
                        MlflowClient(f"{SQLITE}{staging}")
        return MlflowClient(self._uri)

    @cached_property
    def store(self) -> list[Any]:
        """What identifies the store: a database that was deleted and made again is another."""
        from mlflow.entities import ViewType

        first = self.mlflow.search_experiments(ViewType.ALL, 1, None, ["creation_time"])
        return [self._uri.rpartition("@")[2], [each.creation_time for each in first]]

    def open_run(self, experiment: str, identity: str, name: str, folder: Path) -> Any:
        """The MLflow run of this identity, created if need be under a lock in its `folder`."""
        self.keep_database()
        with lock(folder / MLFLOW_LOCK_NAME):
            place = self._experiment(experiment)
            found = self.mlflow.search_runs([place], f"tags.`{_ID_TAG}` = '{identity}'")
            tags = {_ID_TAG: identity}
            return found[0] if found else self.mlflow.create_run(place, tags=tags, run_name=name)

    def log(
        self,
        run: Any,
        metrics: Sequence[tuple[str, Any, float, int]] = (),
        params: Mapping[str, Any] = {},
        tags: Mapping[str, Any] = {},
    ) -> None:
        """A metric is a name, a value, a time and a step; those that are no number are left out."""
        from mlflow.entities import Metric, Param, RunTag

        self.keep_database()
        new, changed = [], {}
        for key, value in params.items():
            tag = f"resumed_with.{key}"
            if key not in run.data.params:
                new.append(Param(key, str(value)))
            # MLflow refuses to change a parameter, so what a resume changed becomes a tag.
            elif run.data.tags.get(tag, run.data.params[key]) != str(value):
                changed[tag] = value
        points = [
            Metric(name, value, int(1000 * moment), step)
            for name, value, moment, step in metrics
            if isinstance(value, int | float)
        ]
        self.mlflow.log_batch(run.info.run_id, points, new, synchronous=True)
        # Tags say what has been sent. MLflow would put them in the first of a batch's requests.
        marks = [RunTag(key, str(value)) for key, value in (changed | dict(tags)).items()]
        self.mlflow.log_batch(run.info.run_id, tags=marks, synchronous=True)

    def set_status(self, run: Any, status: str) -> None:
        self.keep_database()
        if status == "RUNNING":
            self.mlflow.update_run(run.info.run_id, status=status)
        else:
            self.mlflow.set_terminated(run.info.run_id, status)

    def _experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if not self.mlflow.get_experiment_by_name(name):
            # Left to MLflow, a database's artifacts would land in whichever folder a job starts in.
            artifacts = self.database and (self.database.parent / "mlartifacts").as_uri()
            # Otherwise the UI opens on traces of language-model calls, not on runs.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                self.mlflow.create_experiment(name, artifacts, tags)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        experiment = self.mlflow.get_experiment_by_name(name)
        if experiment.lifecycle_stage != "active":
            raise DeletedExperiment(
                f"the experiment {name} has been deleted; restore it, or set tracking.experiment"
            )
        return str(experiment.experiment_id)
