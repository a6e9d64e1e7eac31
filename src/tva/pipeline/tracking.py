"""The only writer to MLflow: `python -m tva.pipeline.tracking REQUEST.json` copies the jobs' records."""

import os

# MLflow reads some of these as it is imported. With its own defaults, a dead server blocks for four minutes.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

import json
import re
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy import Engine, event, make_url

from tva.storage.files import compute_digest, read_json

KEY_TAG = "tva.key"
"""The tag that says what a run holds: the digest of a record, or `STUDY`."""
STUDY = "study"
LOCK_TIMEOUT_SECONDS = 3
MAX_NAME_LENGTH = 240


def track_study(request: dict[str, Any]) -> None:
    """Add a nested run for each record that has none, and bring the study's run up to date."""
    client, experiment = _open_experiment(request["uri"], request["study"], Path(request["artifact_root"]))
    runs = dict(_list_runs(client, experiment))
    study = runs.get(STUDY) or client.create_run(experiment, tags={KEY_TAG: STUDY}, run_name=request["study"]).info
    records = {compute_digest(record): record for record in map(read_json, map(Path, request["records"]))}
    for key, record in records.items():
        run = runs.get(key) or _start_run(client, study, key, record)
        # Also true of a run that an earlier attempt left half written.
        if run.status == "RUNNING":
            _complete_run(client, run, record)
    _replace_artifacts(client, study, request)
    client.set_terminated(study.run_id, "FINISHED" if request["succeeded"] else "FAILED")


def _open_experiment(uri: str, study: str, artifact_root: Path) -> tuple[MlflowClient, str]:
    location = None
    if uri.startswith("sqlite:"):
        database = Path(make_url(uri).database or "")
        _require_writable(database)
        if database.parent == artifact_root.parent:
            event.listen(Engine, "connect", _skip_syncs)
        location = (artifact_root / study).absolute().as_uri()
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(study)
    if not experiment:
        return client, client.create_experiment(study, location)
    # MLflow stores absolute URIs, so a copy of a study would overwrite the original's artefacts.
    old_location = experiment.artifact_location
    if location and location != old_location and Path(old_location).parts[-2:] == Path(location).parts[-2:]:
        _relocate_artifacts(database, experiment.experiment_id, old_location, location)
    return client, experiment.experiment_id


def _relocate_artifacts(database: Path, experiment_id: str, old_location: str, location: str) -> None:
    """MLflow has no API for this."""
    values = {"id": experiment_id, "old": old_location, "new": location}
    with closing(sqlite3.connect(database, timeout=LOCK_TIMEOUT_SECONDS)) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id", values)
        connection.execute(
            "UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) WHERE experiment_id = :id", values
        )


def _require_writable(database: Path) -> None:
    """MLflow itself retries a locked or unreadable file for minutes."""
    database.parent.mkdir(parents=True, exist_ok=True)
    if not database.exists():
        database.touch()  # SQLite would create it without group write permission, whatever the umask.
    with closing(sqlite3.connect(database, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
        connection.execute("BEGIN IMMEDIATE")


def _skip_syncs(connection: sqlite3.Connection, _: Any) -> None:
    """Waiting for the disk is most of a record's cost, and our own store can be rebuilt after a power cut."""
    connection.execute("PRAGMA synchronous = OFF")


def _list_runs(client: MlflowClient, experiment: str) -> Iterator[tuple[str | None, RunInfo]]:
    token = None
    while True:
        page = client.search_runs([experiment], page_token=token)
        yield from ((run.data.tags.get(KEY_TAG), run.info) for run in page)
        if not (token := page.token):
            return


def _start_run(client: MlflowClient, study: RunInfo, key: str, record: dict[str, Any]) -> RunInfo:
    facts = {name: record[name] for name in ("rule", "address", "error") if name in record}
    tags = _sanitise_names(_flatten_values(record["labels"] | facts | {"version": record["versions"]}))
    tags |= {KEY_TAG: key, "mlflow.parentRunId": study.run_id}
    name = " ".join([record["rule"], *record["labels"].values()])[:MAX_NAME_LENGTH]
    return client.create_run(study.experiment_id, round(1000 * record["started"]), tags, name).info


def _complete_run(client: MlflowClient, run: RunInfo, record: dict[str, Any]) -> None:
    ended = round(1000 * (record["started"] + record["seconds"]))
    metrics = _sanitise_names(({"seconds": record["seconds"]} | record["metrics"]).items())
    client.log_batch(
        run.run_id,
        metrics=[Metric(name, value, ended, step=0) for name, value in metrics.items()],
        params=[Param(name, value) for name, value in _sanitise_names(_flatten_values(record["params"])).items()],
        synchronous=True,
    )
    client.set_terminated(run.run_id, record["status"], ended)


def _replace_artifacts(client: MlflowClient, study: RunInfo, request: dict[str, Any]) -> None:
    repository = get_artifact_repository(study.artifact_uri, tracking_uri=request["uri"])
    for path in map(Path, request["artifacts"]):
        if path.is_dir():
            # Files of experiments that have left the study would otherwise stay.
            if repository.list_artifacts(path.name):
                repository.delete_artifacts(path.name)
            repository.log_artifacts(str(path), path.name)
        elif path.exists():
            repository.log_artifact(str(path))
    # An artifact, because a run's parameters can never change.
    client.log_dict(study.run_id, request["config"], "config.json")


def _flatten_values(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flatten_values(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value)


def _sanitise_names(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the values under distinct names that MLflow accepts: short relative paths of plain characters."""
    named: dict[str, Any] = {}
    for name, value in items:
        name = "/".join(re.sub(r"[^\w.\- ]|^\.|^$", "_", part) for part in name[:MAX_NAME_LENGTH].split("/"))
        while name in named:
            name += "_"
        named[name] = value
    return named


def main() -> None:
    request = read_json(Path(sys.argv[1]))
    try:
        track_study(request)
    except Exception as error:
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        message = f"MLflow at {request['uri']} was not updated: {' '.join(str(cause).split())[:300]}."
        without_password = re.sub(r"://\S*@", "://", message)
        sys.exit(f"{without_password} The results are unaffected, and `tva run track` tries again.")


if __name__ == "__main__":
    main()
