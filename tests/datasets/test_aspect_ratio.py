"""Anamorphic videos: a user's are read as displayed, and those of published data sets as stored."""

import subprocess
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tva.datasets.catalogue import build_manifest
from tva.storage.files import hash_file
from tva.study.dataset import Dataset
from tva.video.read import read_video

# Name: sample aspect ratio, label, split.
CLIPS = {"a": (2, "cat", "train"), "b": (2, "dog", "train"), "c": (2, "cat", "test"), "d": (1, "dog", "test")}


def load_manifest(root, source_manifest=None, **values):
    if source_manifest:
        values["source"] = "clips"
    return build_manifest(TypeAdapter(Dataset).validate_python(values), root, root / "scratch", source_manifest, 1)


@pytest.fixture
def root(tmp_path):
    """Square frames with a white left border, which a centre crop removes only if the frame is displayed wider."""
    rows = ["video,label,split"]
    for index, (name, (ratio, label, split)) in enumerate(CLIPS.items()):
        graph = f"color=0x0000{index}0:s=32x32:r=5:d=1,drawbox=0:0:4:32:white:t=fill,setsar={ratio}"
        subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", graph, tmp_path / f"{name}.mp4"], check=True)
        rows.append(f"{name}.mp4,{label},{split}")
    (tmp_path / "index.csv").write_text("\n".join(rows))
    return tmp_path


@pytest.mark.parametrize(("kind", "apply_sar"), [("folder", True), ("ucf101", False)])
def test_only_a_users_anamorphic_video_is_rescaled_in_derived_data_sets_too(root, kind, apply_sar):
    source = load_manifest(root, kind=kind)
    assert [sample.apply_sar for sample in source.samples] == [apply_sar] * 3 + [False]
    assert all(sample.apply_sar == (sample.sha256 != hash_file(Path(sample.path))) for sample in source.samples)

    tasks = {"pet": {"question": "Which?", "answers": {"cat": "a cat", "dog": "a dog"}, "options": 2}}
    questions = load_manifest(root, source, kind="label-questions", tasks=tasks)
    assert [(sample.apply_sar, sample.sha256) for sample in questions.samples] == [
        (sample.apply_sar, sample.sha256) for sample in source.samples[2:]
    ]

    settings = {"train_videos": 1, "test_videos": 1, "length": 4, "piece": (2, 2), "size": 32}
    spliced = load_manifest(root, source, kind="spliced", **settings)
    assert not any(sample.apply_sar for sample in spliced.samples)
    [train_sample] = (sample for sample in spliced.samples if sample.split == "train")
    assert (read_video(train_sample.path)[:, 16, 0, 0] < 128).tolist() == [apply_sar] * 4
