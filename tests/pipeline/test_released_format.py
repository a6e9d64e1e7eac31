"""A study that commit 6ccba4c ran (format version 1) stays usable. The archive holds its files, without logs."""

import json
import shutil
import subprocess
import tarfile

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from project import ROOT, TVA, Project

import tva
from tva.metrics.results import read_results
from tva.study.classifier import LinearHead
from tva.victims.kinds.linear import LinearClassifier
from tva.victims.storage import read_victim

pytestmark = pytest.mark.workflow


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/support/study_format_1.tar.xz") as archive:
        archive.extractall(tmp_path)
    shutil.copy(ROOT / "tests/support/toy_encoder.py", tmp_path)
    return Project(tmp_path, yaml.safe_load((tmp_path / "study.yaml").read_text()))


def test_it_exports(released):
    subprocess.run([TVA, "export", "work", "--out", "out"], cwd=released.directory, check=True)
    work_dir, exported = released.directory / "work", list(released.directory.glob("out/**/*.avi"))
    frames = {np.load(path).tobytes() for path in work_dir.glob("extract/*/*.npy")}
    differences = {np.load(path)["difference"].tobytes() for path in work_dir.glob("perturb/*/*.npz")}
    assert len(exported) == 8
    for path in (path for path in exported if path.parent.name != "clean"):
        clean = tva.read_video(path.parent.with_name("clean") / path.name)
        assert clean.tobytes() in frames
        assert (tva.read_video(path) - clean).tobytes() in differences


def test_its_detector_judges_a_video(released):
    command = [TVA, "detect", "data/clips/bars 0.mp4", "--json", "--detector"]
    output = subprocess.check_output(
        [*command, "reports/small/detectors/main/clips-default-4.json"], cwd=released.directory
    )
    assert json.loads(output)[0]["answer"] == "not flagged"


def test_its_victim_gives_its_stored_predictions(released):
    work_dir, victim = (
        released.directory / "work",
        LinearClassifier(LinearHead(kind="linear", backbone=""), 2, 16, None),
    )
    read_victim(victim, next(work_dir.glob("train/*/victim.safetensors")))
    ticket_path = min(work_dir.glob("infer/*/*.ticket.json"))
    prediction_path = min(ticket_path.parent.glob("*.npz"))
    embedding_directory = released.directory / json.loads(ticket_path.read_text())["files"]["embeddings"]
    embeddings = torch.from_numpy(np.load(embedding_directory / prediction_path.name)["embeddings"])
    assert victim(embeddings[None])[0].tolist() == pytest.approx(np.load(prediction_path)["prediction"], abs=1e-4)


def test_a_new_run_reuses_its_paid_replies_and_leaves_its_files(released):
    """No server listens at the endpoint's URL, so a new request would fail the run."""
    before = read_results(released.directory / "reports/small/results.csv")
    stored = {path: path.read_bytes() for path in (released.directory / "work").rglob("*") if path.is_file()}
    released.run()
    assert stored == {path: path.read_bytes() for path in stored}
    after, columns = read_results(released.directory / "reports/small/results.csv"), ["attack", "metric", "value", "n"]
    pd.testing.assert_frame_equal(*(rows.query("metric == 'accuracy'")[columns] for rows in (before, after)))
