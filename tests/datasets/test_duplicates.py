"""Videos with identical content, within a split and across splits."""

import json
import shutil
from collections import Counter

import archives
import pytest
from pydantic import TypeAdapter

from tva.datasets.catalogue import build_manifest
from tva.datasets.manifest import Manifest, Sample
from tva.errors import TvaError
from tva.study.dataset import Dataset

INDEX = "video,label,split\n0.mp4,cat,train\n1.mp4,dog,train\n2.mp4,cat,test\n3.mp4,dog,test\n"


def load_manifest(root, **values):
    return build_manifest(TypeAdapter(Dataset).validate_python(values), root, root.parent / "scratch", None, 2)


def read_samples(settings, inputs):
    """A custom reader that takes its samples from the setting `options`."""
    samples = [
        Sample(id=str(index), label=0, **fields | {"path": str(inputs.root / fields["path"])})
        for index, fields in enumerate(settings.options["samples"])
    ]
    return Manifest(classes=["cat"], samples=samples)


def load_custom(root, *samples):
    return load_manifest(root, kind=f"{__name__}:read_samples", options={"samples": samples})


@pytest.fixture(scope="module")
def videos():
    return [archives.encode_video(".mp4", (), hue, seconds=1) for hue in range(4)]


@pytest.fixture
def root(tmp_path, videos):
    """Four distinct videos, and copy.mp4, which equals 2.mp4."""
    (tmp_path / "clips").mkdir()
    for name, content in [*enumerate(videos), ("copy", videos[2])]:
        (tmp_path / f"clips/{name}.mp4").write_bytes(content)
    return tmp_path / "clips"


@pytest.mark.parametrize("kind", ["folder", "ucf101", "videos"])
def test_copies_in_an_index_count_once_unless_they_conflict(root, kind):
    def load_with_row(row, **values):
        (root / "index.csv").write_text(INDEX + row)
        return load_manifest(root, kind=kind, **values, **({"labels": root / "index.csv"} if kind == "videos" else {}))

    for row in ["copy.mp4,cat,test", "2.mp4,cat,test"]:
        manifest = load_with_row(row)
        assert ([sample.id[0] for sample in manifest.samples], manifest.skipped) == (["0", "1", "2", "3"], ())
    with pytest.raises(TvaError, match=rf"(?s)conflicting labels.*{root}/2.mp4 .* {root}/copy.mp4 .*'cat' and 'dog'"):
        load_with_row("copy.mp4,dog,test")
    with pytest.raises(TvaError, match=rf"train: {root}/copy.mp4 .*; test: {root}/2.mp4"):
        load_with_row("copy.mp4,cat,train", skip_missing=True)
    assert len(load_with_row("copy.mp4,cat,train", exclude=["copy.mp4" if kind == "videos" else "copy"]).samples) == 4


def test_clips_of_one_file_leak_only_if_they_overlap(root):
    train = {"path": "2.mp4", "split": "train", "end": 0.5}
    assert len(load_custom(root, train, {"path": "copy.mp4", "split": "test", "start": 0.5}).samples) == 2
    for bounds in [{"start": 0.4}, {"start": 0.1, "end": 0.2}, {}]:
        with pytest.raises(TvaError, match=r"train: .*2.mp4 \(id '0', 0 to 0.5 s\); test: .*copy.mp4"):
            load_custom(root, train, {"path": "copy.mp4", "split": "test"} | bounds)


def test_bounds_that_cover_a_whole_video_make_a_copy(root):
    test_samples = [
        {"path": "2.mp4", "split": "test"} | bounds for bounds in [{}, {"start": 0, "end": 9}, {"end": 0.5}]
    ]
    manifest = load_custom(root, {"path": "0.mp4", "split": "train"}, *test_samples)
    assert [sample.id for sample in manifest.samples] == ["0", "1", "3"]


def test_image_directories_leak_at_any_frame_rate(root):
    for name in "ab":
        (root / name).mkdir()
        (root / name / f"{name}1.png").write_bytes(archives.encode_image("PNG", 9))
    with pytest.raises(TvaError, match="both the training and the test split"):
        load_custom(root, {"path": "a", "split": "train", "folder_fps": 3}, {"path": "b", "split": "test"})


@pytest.mark.parametrize("limit", [None, 2, 4])
def test_an_automatic_split_counts_copies_once(root, limit):
    for index in range(12):
        shutil.copy(root / f"{index % 4}.mp4", root / f"copy-{index}.mp4")
    manifest = load_manifest(root, kind="videos", train_share=0.5, limit=limit)
    video_count = limit or 4
    assert len({sample.sha256 for sample in manifest.samples}) == video_count
    assert Counter(sample.split for sample in manifest.samples) == dict.fromkeys(["train", "test"], video_count / 2)
    assert not manifest.skipped


def test_a_benchmark_keeps_the_first_annotation_of_a_copy_but_must_not_leak(root):
    def load_with_copy(subset):
        subsets = {"0": "training", "2": "validation", "copy": subset}
        database = {
            name: {"subset": subset, "annotations": [{"segment": [index / 10, 1], "label": "Diving"}]}
            for index, (name, subset) in enumerate(subsets.items())
        }
        (root / "thumos_14_anno.json").write_text(json.dumps({"database": database}))
        return load_manifest(root, kind="thumos14")

    samples = load_with_copy("validation").samples
    assert [(sample.id, sample.segments[0].start) for sample in samples] == [("0", 0), ("2", 0.1)]
    with pytest.raises(TvaError, match=r"train: .*copy.mp4 .*; test: .*2.mp4"):
        load_with_copy("training")


def test_a_question_about_copies_counts_once_unless_its_answers_conflict(root):
    def load_with_row(row):
        (root / "questions.csv").write_text(f"video,question,options,answer,split\n2.mp4,Which?,x|y,x,test\n{row}")
        return load_manifest(root, kind="questions")

    for row, question_count in [("copy.mp4,Which?,x|y,x,test", 1), ("copy.mp4,Which?,y|x,x,test", 2)]:
        assert [len(sample.questions) for sample in load_with_row(row).samples] == [question_count]
    with pytest.raises(TvaError, match=r"conflicting answers.*'x' for .*2.mp4 .*'y' for .*copy.mp4"):
        load_with_row("copy.mp4,Which?,y|x,y,test")
    with pytest.raises(TvaError, match=r"train: .*copy.mp4 .*; test: .*2.mp4"):
        load_with_row("copy.mp4,Why?,x|y,x,train")
