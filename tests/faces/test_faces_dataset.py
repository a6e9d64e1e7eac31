import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from face_weights import LANDMARKS, RESNET
from pydantic import TypeAdapter, ValidationError

from tva.datasets.catalogue import build_manifest
from tva.datasets.kinds.faces import _sample_train_identities, _select_face_run
from tva.errors import TvaError
from tva.study.dataset import Dataset
from tva.video.decode import decode_video
from tva.video.encode import encode_video

USABLE_CLIPS = ["ann/a.avi", "ann/a.FLV", "bob/b.mpg", "cy [2]/c.Mp4", "di/d.avi"]
UNUSABLE_CLIPS = {
    "bob/empty.avi": "no face was found",
    "di/glimpse.avi": "no two consecutive",
    "di/text.mp4": "ffprobe failed",
}


def parse_settings(**values):
    return TypeAdapter(Dataset).validate_python({"kind": "faces", "landmarks": str(LANDMARKS), "frames": 3} | values)


@pytest.fixture(scope="module")
def root(tmp_path_factory, scene):
    root, face, empty = tmp_path_factory.mktemp("faces"), scene((10, 0, 200)), scene()
    encode_video(root / USABLE_CLIPS[0], [face, empty, face, face, face, face], fps=30)
    for name in USABLE_CLIPS[1:]:
        (root / name).parent.mkdir(exist_ok=True)
        subprocess.run(["ffmpeg", "-v", "error", "-i", root / USABLE_CLIPS[0], "-q:v", "2", root / name], check=True)
    encode_video(root / "bob/empty.avi", [empty] * 2)
    encode_video(root / "di/glimpse.avi", [face, empty, face])
    for stray in ("di/text.mp4", "ann/notes.txt", "ann/._a.avi", "loose.mp4", ".trash/a.mp4"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("no video")
    return root


def test_clips_become_aligned_videos_in_splits_that_share_no_identity(root, tmp_path):
    manifest = build_manifest(parse_settings(skip_missing=True, exclude=["bob/empty.avi"]), root, tmp_path, None, 2)
    assert manifest.classes == ("ann", "bob", "cy [2]", "di")
    assert [sample.id for sample in manifest.samples] == sorted(USABLE_CLIPS)
    assert {sample.id for sample in manifest.skipped} == set(UNUSABLE_CLIPS)
    assert (
        sorted(dict({(sample.label, sample.split) for sample in manifest.samples}).values())
        == ["test"] * 2 + ["train"] * 2
    )
    assert len({(sample.label, sample.split) for sample in manifest.samples}) == 4
    for sample in manifest.samples:
        times, faces = zip(*decode_video(Path(sample.path)), strict=True)
        assert sample.id.startswith(manifest.classes[sample.label])
        assert Path(sample.path).is_relative_to(tmp_path)
        assert np.shape(faces) == (3, 200, 200, 3)
        assert times[1] == pytest.approx(1 / 30, abs=1e-3)


def test_unusable_clips_are_listed_together(root, tmp_path):
    with pytest.raises(TvaError, match="3 of 3 videos") as error:
        build_manifest(parse_settings(exclude=USABLE_CLIPS), root, tmp_path, None, 1)
    assert all(f"{root / name}: {reason}" in str(error.value) for name, reason in UNUSABLE_CLIPS.items())


def test_a_wrong_landmark_file_is_never_skipped(root, tmp_path):
    with pytest.raises(TvaError, match="shape_predictor_5"):
        build_manifest(parse_settings(landmarks=str(RESNET), skip_missing=True), root, tmp_path, None, 1)


def test_each_split_needs_two_identities(root, tmp_path):
    with pytest.raises(TvaError, match="puts 1 of 4 in the train split"):
        build_manifest(parse_settings(train_share=0.25), root, tmp_path, None, 1)
    with pytest.raises(TvaError, match="two identities with a usable clip"):
        build_manifest(parse_settings(exclude=[*UNUSABLE_CLIPS, "di/d.avi"]), root, tmp_path, None, 1)
    with pytest.raises(TvaError, match="no clips"):
        build_manifest(parse_settings(), root / "ann", tmp_path, None, 1)


def test_the_seed_determines_the_split():
    first, again, other = (
        _sample_train_identities(list("abcdefghij"), parse_settings(seed=seed)) for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("detections", "expected"), [("xx.xxxx.xxx", [3, 4, 5]), ("x.xx.xx", [2, 3]), ("xxx", [0, 1, 2]), ("..", [])]
)
def test_the_first_complete_run_is_kept_or_else_the_longest(detections, expected):
    faces = [(time, None if mark == "." else mark) for time, mark in enumerate(detections)]
    assert [time for time, _ in _select_face_run(faces, 3)] == expected


def test_the_landmark_file_is_identified_by_its_content(tmp_path):
    copy = shutil.copy(LANDMARKS, tmp_path)
    assert parse_settings(landmarks=copy).get_cache_key_settings() == parse_settings().get_cache_key_settings()
    Path(copy).write_bytes(b"another")
    assert parse_settings(landmarks=copy).get_cache_key_settings() != parse_settings().get_cache_key_settings()


def test_another_size_is_rejected():
    with pytest.raises(ValidationError, match="must be 200"):
        parse_settings(sampling={"size": 224, "frames": 8})


def test_a_copy_counts_once_and_under_another_identity_is_rejected(root, tmp_path):
    copy_root, settings = shutil.copytree(root, tmp_path / "faces"), parse_settings(exclude=list(UNUSABLE_CLIPS))
    shutil.copy(root / "ann/a.avi", copy_root / "ann/copy.avi")
    manifest = build_manifest(settings, copy_root, tmp_path / "first", None, 2)
    assert [sample.id for sample in manifest.samples] == sorted(USABLE_CLIPS)
    (copy_root / "ann/copy.avi").rename(copy_root / "bob/copy.avi")
    with pytest.raises(TvaError, match=r"both the training and the test split|conflicting labels") as error:
        build_manifest(settings, copy_root, tmp_path / "second", None, 2)
    assert all(str(copy_root / name) in str(error.value) for name in ["ann/a.avi", "bob/copy.avi"])
