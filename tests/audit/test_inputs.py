"""Directories, label tables and models as inputs of `tva audit`."""

import json
import os
from pathlib import Path

import pytest
import yaml
from tiny_models import save_tiny_model

from tva.audit.config import AuditRequest, build_audit_config
from tva.audit.config_file import write_config
from tva.cli.main import build_parser
from tva.datasets.kinds.videos import build
from tva.datasets.labels import assign_class_indices, read_labels
from tva.datasets.layout import Inputs
from tva.datasets.scan import find_clips, get_directory_labels
from tva.errors import TvaError
from tva.planning.threat_model import list_threat_models
from tva.study.config import parse_study
from tva.study.dataset import Videos


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.fixture
def videos(tmp_path):
    return create_files(tmp_path / "v", "Big_Cat/a.MP4", "Big_Cat/b.mov", "dog/a.MP4", "dog/a.avi", "dog/ü 'x'.webm")


def test_stray_files_loops_and_an_earlier_audit_are_not_clips(videos):
    clips = find_clips(videos)
    create_files(
        videos, "Thumbs.db", "dog/._a.MP4", "dog/a.jpg", "__MACOSX/dog/a.MP4", "out/.snakemake/x", "out/work/a.avi"
    )
    (videos / "dog/loop").symlink_to(videos)
    assert find_clips(videos) == clips
    assert list(get_directory_labels(clips).values()) == ["Big_Cat", "Big_Cat", "dog", "dog", "dog"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a.mp4", "b.mp4"], {"a.mp4": None, "b.mp4": None}),
        (["a/1.jpg", "a/2.jpg", "b/1.PNG", "cover.png"], {"a": None, "b": None}),
        (["cat/a/1.jpg", "cat/cover.jpg", "dog/a/1.jpg"], {"cat/a": "cat", "dog/a": "dog"}),
    ],
)
def test_each_layout_gives_its_clips_and_labels(tmp_path, names, labels):
    clips = find_clips(create_files(tmp_path, *names))
    assert {name: get_directory_labels(clips).get(name) for name in clips} == labels


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["notes.txt"], "holds no video"),
        (["cat/a.mp4", "b.mp4"], "b.mp4 is in no class directory"),
        (["train/cat/a.mp4", "test/cat/a.mp4"], "nested directories"),
        (["cat/a.mp4", "Cat/a.mp4"], "also spelt"),
        ([os.fsdecode(b"caf\xe9.mp4")], "not UTF-8"),
    ],
)
def test_an_ambiguous_layout_is_rejected(tmp_path, names, cause):
    with pytest.raises(TvaError, match=cause):
        get_directory_labels(find_clips(create_files(tmp_path, *names)))


@pytest.mark.parametrize("video", ["Big_Cat/b.mov", "big_cat\\B.MOV", "./Big_Cat/b", "b", "{root}/Big_Cat/b.mov"])
def test_a_table_names_a_video_in_any_unambiguous_way(videos, video):
    table = videos / "labels.csv"
    table.write_text(f"My labels;\r\n\r\nLabel;Video\r\ncat;{video.format(root=videos)}\r\n;\r\n", "utf-8-sig")
    assert read_labels(table, find_clips(videos)) == {"Big_Cat/b.mov": "cat"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.mp4,cat", "line 2: 'a.mp4' may be 'Big_Cat/a.MP4' or 'dog/a.MP4'"),
        ("dog/c.avi,cat", "line 2: there is no video"),
        ("b,cat\nb.mov,dog", "line 3: 'b.mov' has the label 'cat' already"),
        ("b,", "the label is empty"),
        ("", "lists no video"),
    ],
)
def test_an_ambiguous_table_is_rejected(videos, rows, cause):
    (videos / "labels.csv").write_text(f"video,label\n{rows}")
    with pytest.raises(TvaError, match=cause):
        read_labels(videos / "labels.csv", find_clips(videos))


def test_labels_match_the_victims_classes():
    classes = ["crane", "jumping jack", "crane", "1"]
    assert assign_class_indices({"a": "JumpingJack", "b": "2", "c": "1"}, classes)[1] == {"a": 1, "b": 2, "c": 3}
    for label, cause in {"crane": "several", "jumping jacks": "did you mean 'jumping jack'"}.items():
        with pytest.raises(TvaError, match=cause):
            assign_class_indices({"a": label}, classes)


def test_numbers_that_sort_differently_as_text_need_their_classes():
    labels = {name: name for name in map(str, range(11))}
    with pytest.raises(TvaError, match="10 sorts before 2"):
        assign_class_indices(labels, [])
    assert assign_class_indices(labels, list(labels))[1]["2"] == 2


def test_a_larger_sample_contains_a_smaller_one_and_splits_are_disjoint(videos):
    def get_splits(**settings):
        manifest = build(Videos(kind="videos", **settings), Inputs(videos))
        return {sample.id: sample.split for sample in manifest.samples}

    assert get_splits(limit=2).keys() < get_splits(limit=4).keys() == get_splits(limit=4, train_share=0.5).keys()
    assert sorted(get_splits(limit=4, train_share=0.5).values()) == ["test", "test", "train", "train"]


@pytest.fixture
def tuned(tmp_path):
    directory = save_tiny_model("videomae", tmp_path / "tuned")
    config = json.loads((directory / "config.json").read_text()) | {"id2label": {"0": "dog", "1": "big cat"}}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def test_the_surrogate_is_the_named_one_or_the_base_model_or_the_victims_backbone(videos, tuned, tmp_path):
    def get_surrogate(**options):
        study = parse_study(build_audit_config(AuditRequest(videos, str(tuned), **options)))
        return Path(study.encoders["surrogate"].model).name, list_threat_models(study)[0].description

    base, other = save_tiny_model("videomae", tmp_path / "base"), save_tiny_model("dinov2", tmp_path / "other")
    results = [get_surrogate()]
    (tuned / "README.md").write_text(f"---\nbase_model:\n- {base}\n---\n")
    results += [get_surrogate(), get_surrogate(surrogate=str(other))]
    assert [name for name, _ in results] == ["tuned", "base", "other"]
    for (_, threat), phrase in zip(results, ["own backbone", "was made from:", "Unless the victim"], strict=True):
        assert phrase in threat
        assert str(tmp_path) not in threat


def test_a_victims_files_give_its_classes_and_its_input(videos, tuned):
    dataset = build_audit_config(AuditRequest(videos, str(tuned)))["datasets"]["videos"]
    assert dataset["classes"] == ["dog", "big cat"]
    assert (dataset["sampling"]["frames"], dataset["sampling"]["size"]) == (16, 32)


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("dinov2", {}, "neither classifies nor works zero-shot"),
        ("xclip", {"unlabelled": True}, "needs two or more classes"),
        ("xclip", {"frames": 4}, "takes --frames 8 alone"),
        ("xclip", {"classes": ["dog,bird"]}, "'Big_Cat' is none of the victim's classes"),
        ("xclip", {"classes": ["classes.csv"]}, "two or more names, or a .txt"),
        ("xclip", {"budget": 200}, "at most 127"),
        ("xclip", {"surrogate": "absent:model"}, "no module 'absent'"),
    ],
)
def test_an_invalid_request_is_rejected_before_any_job_runs(videos, tmp_path, family, options, cause):
    with pytest.raises(TvaError, match=cause):
        build_audit_config(AuditRequest(videos, str(save_tiny_model(family, tmp_path / "model")), **options))


def test_the_config_reads_back_as_written_and_an_edit_is_kept(videos, tmp_path):
    classes = ["no", "1e3", "012", "Big_Cat", "dog", "{weights_dir}", "ü: x"]
    config = build_audit_config(
        AuditRequest(videos, str(save_tiny_model("xclip", tmp_path / "model")), classes=classes)
    )
    for _ in range(2):
        write_config(config, path := tmp_path / "audit.yaml")
    assert list(parse_study(yaml.safe_load(path.read_text())).datasets["videos"].classes) == classes
    path.write_text(edited := path.read_text().replace("mi-fgsm", "tva"))
    with pytest.raises(TvaError, match="was edited"):
        write_config(config, path)
    assert path.read_text() == edited


@pytest.mark.parametrize(("text", "fraction"), [("0.4", 0.4), ("40", 0.4), ("40%", 0.4), ("1%", 0.01), ("1", 1)])
def test_fail_under_is_a_fraction_or_a_percentage(text, fraction):
    argv = ["audit", "v", "--victim", "m", "--out", "o", "--fail-under", text]
    assert build_parser().parse_args(argv).fail_under == fraction


def test_only_the_test_rows_of_a_label_table_are_scored(tmp_path):
    names = [f"{index}.mp4" for index in range(14)]
    videos, table = create_files(tmp_path / "videos", *names), tmp_path / "labels.csv"
    expected = dict.fromkeys(names[:5], "train") | dict.fromkeys(names[5:], "test")
    table.write_text("video,label,Split\n" + "".join(f"{name},cat,{split}\n" for name, split in expected.items()))
    model = str(save_tiny_model("xclip", tmp_path / "model"))
    study = parse_study(build_audit_config(AuditRequest(videos, model, labels=table, classes=["cat", "dog"])))
    for name in ["videos", "halves"]:
        assert study.datasets[name].limit == 9
        assert {sample.id: sample.split for sample in build(study.datasets[name], Inputs(videos)).samples} == expected

    samples = build(Videos(kind="videos", labels=table, limit=2), Inputs(videos)).samples
    assert [(sample.split, expected[sample.id]) for sample in samples] == [("train",) * 2] * 2 + [("test",) * 2] * 2
    with pytest.raises(TvaError, match="train_share must be 0"):
        build(Videos(kind="videos", labels=table, train_share=0.5), Inputs(videos))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("b,cat,val", "line 2: split must be train or test, not 'val'"),
        ("b,cat,train", "no row whose `split` is test"),
        ("b,cat,train\nb.mov,cat,test", "line 3: .*b.mov is in both the training and the test split"),
    ],
)
def test_an_invalid_split_column_is_rejected(videos, rows, cause):
    (videos / "labels.csv").write_text(f"video,label,split\n{rows}")
    with pytest.raises(TvaError, match=cause):
        build(Videos(kind="videos", labels=videos / "labels.csv"), Inputs(videos))
