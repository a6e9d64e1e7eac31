import json
import sys

import numpy as np
import pytest
from face_weights import LANDMARKS, RESNET
from PIL import Image
from skimage import data

import tva
from tva.cli import main as cli
from tva.defences import inspection
from tva.defences.fitted import FittedDetector
from tva.faces.alignment import aligned_faces
from tva.video.encode import encode_video


@pytest.fixture
def detect(monkeypatch, capsys, tmp_path):
    """Return a function that runs the command in `tmp_path` and returns its exit status or error, and its stdout."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["tva", "detect", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, capsys.readouterr().out

    return run_command


def make_panning_frames(top, frame_count=40):
    return np.stack([data.coffee()[top : top + 64 : 2, left : left + 64 : 2] for left in range(200, 200 + frame_count)])


def test_a_detector_fitted_on_clean_videos_classifies_other_videos(detect, tmp_path, monkeypatch):
    for top in (100, 120, 140):
        encode_video(tmp_path / f"clean {top}.avi", make_panning_frames(top))
    status, output = detect(*tmp_path.glob("clean*"), "--fit", "fitted.json", "--encoder", "toy_encoder:Toy")
    assert (status, output.count("not flagged")) == (0, 3)

    encoder = tva.load_encoder("toy_encoder:Toy")
    flickering = make_panning_frames(130)
    flickering[::2] = tva.attack(flickering[::2], encoder, "pgd", epsilon=48, step_size=12)
    videos = {
        "=unseen $1$.AVI": make_panning_frames(130),
        "attacked.avi": flickering,
        "short.avi": make_panning_frames(130, 7),
    }
    for name, frames in videos.items():
        encode_video(tmp_path / name, frames)
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    status, output = detect(*videos, "broken.mp4", "--detector", "fitted.json", "--json", "--plot", "plots/drift.png")
    verdicts = json.loads(output)
    assert [verdict["answer"] for verdict in verdicts] == ["not flagged", "suspect", "too short", "unreadable"]
    assert [verdict["score"] is None for verdict in verdicts] == [False, False, True, True]
    assert status == 1
    assert Image.open(tmp_path / "plots/drift.png").height == 555, "a row for verdict video with a score"

    monkeypatch.setattr(inspection, "CHUNK_FRAMES", 16)
    (chunked,) = json.loads(detect("attacked.avi", "--detector", "fitted.json", "--json")[1])
    assert chunked["score"] == pytest.approx(verdicts[1]["score"], rel=1e-4)


def test_face_mode_reads_the_face_or_reports_that_there_is_none(detect, tmp_path):
    def make_face_frames(frame_count):
        return [data.astronaut()[:240, 110 + offset : 350 + offset] for offset in range(frame_count)]

    encode_video(tmp_path / "face.avi", make_face_frames(22))
    fit_options = ["--fit", "faces.json", "--encoder", RESNET, "--faces", LANDMARKS, "--length", 2]
    assert detect("face.avi", *fit_options)[0] == 0
    assert FittedDetector.read(tmp_path / "faces.json").viewing.sampling.size == 200

    faces = np.stack([face for _, face in aligned_faces(tmp_path / "face.avi", LANDMARKS, limit=3)])
    encode_video(tmp_path / "attacked.avi", tva.attack(faces, tva.load_encoder(RESNET), "pgd"))
    encode_video(tmp_path / "cup.avi", [data.coffee()[:240, :240]] * 4)
    encode_video(tmp_path / "glimpse.avi", [*make_face_frames(1), data.coffee()[:240, :240], *make_face_frames(1)])
    output = detect("attacked.avi", "cup.avi", "glimpse.avi", "--detector", "faces.json", "--json")[1]
    assert [verdict["answer"] for verdict in json.loads(output)] == ["suspect", "no face", "too short"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fit", "out.json"], "needs --encoder"),
        (["--fit", "out.json", "--encoder", "toy_encoder:Toy"], "at least 20 sequences"),
        (["--fit", "out.json", "--encoder", "toy_encoder:Toy", "--length", 0], "greater than or equal to 1"),
        (["--fit", "a.avi", "--encoder", "toy_encoder:Toy"], "is not a detector"),
        (["--detector", "absent.json"], "absent.json"),
        (["--detector", "d.json", "--length", 3], "--length goes with --fit"),
        (["--detector", "d.json", "--plot", "a.avi"], "--plot takes"),
        (["absent.mp4", "--detector", "d.json"], "not files: absent.mp4"),
    ],
)
def test_invalid_arguments_are_reported_and_change_no_file(detect, tmp_path, arguments, message):
    encode_video(tmp_path / "a.avi", make_panning_frames(100, 10))
    before = (tmp_path / "a.avi").read_bytes()
    assert message in detect("a.avi", *arguments)[0]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
