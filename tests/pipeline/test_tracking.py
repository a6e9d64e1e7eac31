import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tva.pipeline import tracking
from tva.storage.files import write_json


def build_record(number, **fields):
    return {
        "rule": "perturb",
        "address": f"perturb/abc/{number}",
        "labels": {"attack": "l1+tc", "seed": str(number)},
        "params": {"attack": {"epsilon": 8, "losses": {"l1": 1.0}, "temperature": [0.1, 0.01]}},
        "metrics": {"psnr": 30.0 + number},
        "started": 1_700_000_000.0,
        "seconds": 2.5,
        "versions": {"torch": "2.13"},
        "status": "FINISHED",
    } | fields


def build_request(directory, records, **fields):
    paths = [directory / f"{number}.record.json" for number in range(len(records))]
    for path, content in zip(paths, records, strict=True):
        write_json(path, content)
    return {
        "study": "demo",
        "uri": f"sqlite:///{directory}/mlflow.db",
        "artifact_root": str(directory / "artifacts"),
        "config": {"epsilon": 8},
        "succeeded": True,
        "records": list(map(str, paths)),
        "artifacts": [],
    } | fields


def run_command(directory, request):
    write_json(directory / "request.json", request)
    command = [sys.executable, "-m", "tva.pipeline.tracking", "request.json"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120, check=False)


def list_stored_runs(request):
    client = tracking.MlflowClient(request["uri"])
    runs = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
    (study,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    return study, [run for run in runs if run.data.tags.get("mlflow.parentRunId") == study.info.run_id]


@pytest.fixture(scope="module")
def first_use(tmp_path_factory):
    directory = tmp_path_factory.mktemp("first use")
    request = build_request(directory, [build_record(0)])
    return directory, request, run_command(directory, request)


@pytest.fixture
def directory(first_use, tmp_path):
    """Holds a store that has its tables, which are slow to make, and another study."""
    shutil.copy(first_use[0] / "mlflow.db", tmp_path)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE experiments SET name = 'other' WHERE name = 'demo'")
    return tmp_path


def test_a_record_becomes_a_nested_run(first_use):
    directory, request, result = first_use
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert {path.name for path in directory.iterdir()} == {"0.record.json", "request.json", "mlflow.db", "artifacts"}
    study, (run,) = list_stored_runs(request)
    assert study.info.status == run.info.status == "FINISHED"
    assert run.data.params == {"attack.epsilon": "8", "attack.losses.l1": "1.0", "attack.temperature": "[0.1, 0.01]"}
    assert run.data.metrics == {"psnr": 30, "seconds": 2.5}
    assert (run.info.start_time, run.info.end_time) == (1_700_000_000_000, 1_700_000_002_500)
    assert {"attack": "l1+tc", "rule": "perturb", "version.torch": "2.13"}.items() <= run.data.tags.items()


def test_repeating_adds_only_new_records(directory):
    failure = build_record(1, status="FAILED", error="out of memory", metrics={})
    request = build_request(directory, [build_record(0), failure, failure], succeeded=False)
    tracking.track_study(request)
    tracking.track_study(request)
    study, runs = list_stored_runs(request)
    assert study.info.status == "FAILED"
    assert sorted((run.info.status, run.data.tags.get("error")) for run in runs) == [
        ("FAILED", "out of memory"),
        ("FINISHED", None),
    ]
    tracking.track_study(build_request(directory, [build_record(0), build_record(1)]))
    again, runs = list_stored_runs(request)
    assert (again.info.run_id, again.info.status, len(runs)) == (study.info.run_id, "FINISHED", 3)


def test_a_half_written_run_is_completed(directory, monkeypatch):
    request = build_request(directory, [build_record(0)])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tracking.MlflowClient, "set_terminated", interrupt)
        tracking.track_study(request)
    tracking.track_study(request)
    _, (run,) = list_stored_runs(request)
    assert (run.info.status, run.data.metrics["psnr"]) == ("FINISHED", 30)


def test_the_study_holds_the_current_files_and_config(directory):
    tables = directory / "tables"
    tables.mkdir()
    (tables / "old.md").write_text("old")
    (directory / "results.csv").write_text("rows")
    request = build_request(
        directory, [], artifacts=[str(tables), str(directory / "results.csv"), str(directory / "absent")]
    )
    tracking.track_study(request)
    (tables / "old.md").rename(tables / "new.md")
    tracking.track_study(request | {"config": {"epsilon": 4}})
    kept = {path.name: path for path in (directory / "artifacts").rglob("*.*")}
    assert kept.keys() == {"new.md", "results.csv", "config.json"}
    assert json.loads(kept["config.json"].read_text()) == {"epsilon": 4}


def test_names_and_sizes_that_mlflow_refuses_lose_no_value(directory):
    metrics = {"a/l1+tc/map@0.5": 1, "a/l1_tc/map_0.5": 2, "../x": 3, "a//b/": 4, "x" * 300: 5}
    params = {f"p{number}": number for number in range(150)} | {"long": "x" * 7000}
    request = build_request(
        directory, [build_record(0, metrics=metrics, params=params, error="e" * 9000, status="FAILED")]
    )
    tracking.track_study(request)
    _, (run,) = list_stored_runs(request)
    assert sorted(run.data.metrics.values()) == [1, 2, 2.5, 3, 4, 5]
    assert run.data.params.keys() == params.keys()


def test_a_dead_server_gives_one_line_without_the_password(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}"
        result = run_command(tmp_path, build_request(tmp_path, [build_record(0)], uri=uri))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "refused" in line and "127.0.0.1" in line and "secret" not in line


def test_a_locked_store_gives_one_line(directory):
    with closing(sqlite3.connect(directory / "mlflow.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        result = run_command(directory, build_request(directory, [build_record(0)]))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "database is locked" in line


def test_telemetry_is_off_even_if_the_environment_turns_it_on():
    code = "import tva.pipeline.tracking, mlflow.telemetry.utils as telemetry; assert telemetry.is_telemetry_disabled()"
    environment = {"PATH": os.environ["PATH"], "MLFLOW_DISABLE_TELEMETRY": "false"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
