"""Data sets that are read from a directory, and their settings."""

import json
import shutil
from collections import Counter
from pathlib import Path

import archives
import pytest
from pydantic import TypeAdapter, ValidationError

from tva import plugins
from tva.datasets.catalogue import build_manifest
from tva.datasets.download import download_archives
from tva.datasets.inspection import apply_duration
from tva.datasets.kinds import thumos14
from tva.datasets.layout import Inputs
from tva.errors import TvaError
from tva.storage.files import hash_file
from tva.study.dataset import Archive, Dataset

parse_settings = TypeAdapter(Dataset).validate_python
INDEX = "video,label,split\ncats/1.mp4,cat,train\ncats/2.mp4,cat,test\ndogs/1.mp4,café dog,train\n"


def load_manifest(root, **values):
    return build_manifest(parse_settings(values), root, root.parent / "scratch", None, 2)


def download_layout(kind, tmp_path):
    names = getattr(archives, f"write_{kind}")(tmp_path / "site")
    with archives.serve_directory(tmp_path / "site") as base:
        download_archives([Archive(url=f"{base}/{name}") for name in names], tmp_path / "cache", tmp_path / kind)
    return tmp_path / kind


def get_spans(sample):
    return sorted((segment.label, segment.start, segment.end) for segment in sample.segments)


@pytest.fixture(scope="module")
def pet_videos():
    names = ["cats/1.mp4", "cats/2.mp4", "dogs/1.mp4"]
    return {name: archives.encode_video(".mp4", (), hue, seconds=1) for hue, name in enumerate(names)}


@pytest.fixture
def pets(tmp_path, pet_videos):
    for name, video in pet_videos.items():
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(video)
    (tmp_path / "pets/index.csv").write_text(INDEX, encoding="utf-8")
    return tmp_path / "pets"


def test_ucf101_in_the_official_layout(tmp_path):
    root = download_layout("ucf101", tmp_path)
    manifest = load_manifest(root, kind="ucf101")
    assert manifest.classes == ("Archery", "Bowling")
    assert [(sample.label, sample.split) for sample in manifest.samples] == [
        (label, split) for label in (0, 1) for split in ("test", "train", "train")
    ]
    first = manifest.samples[0]
    assert (first.id, first.duration) == ("Archery/v_Archery_g01_c01", 1)
    assert first.sha256 == hash_file(root / "UCF-101/Archery/v_Archery_g01_c01.avi")

    assert [sample.label for sample in load_manifest(root, kind="ucf101", classes=["Bowling"]).samples] == [0, 0, 0]
    with pytest.raises(TvaError, match="did you mean 'Bowling'"):
        load_manifest(root, kind="ucf101", classes=["Bowlin"])
    shutil.copytree(root / "UCF-101", root / "copy")
    with pytest.raises(TvaError, match="several paths"):
        load_manifest(root, kind="ucf101")


@pytest.mark.parametrize(
    ("kind", "labels", "test_subset", "ids"),
    [
        ("thumos14", "thumos_14_anno.json", "validation", ["video_test_0000001", "video_test_0000002"]),
        ("charades", "charades.json", "testing", ["00123", "ZZ9QX"]),
    ],
)
def test_detection_labels_in_both_formats(tmp_path, kind, labels, test_subset, ids):
    root = download_layout(kind, tmp_path)
    manifest = load_manifest(root, kind=kind)
    assert len(manifest.samples) == 4
    assert {
        sample.id: (sample.duration, get_spans(sample)) for sample in manifest.samples if sample.split == "test"
    } == {name: (4, sorted(actions)) for name, actions in zip(ids, archives.ACTIONS, strict=True)}

    for path in [*root.rglob("*.txt"), *root.rglob("*.csv")]:
        path.unlink()
    with pytest.raises(TvaError, match=labels):
        load_manifest(root, kind=kind)
    database = {
        sample.id: {
            "subset": "training" if sample.split == "train" else test_subset,
            "annotations": [
                {"segment": [segment.start, segment.end], "label": manifest.classes[segment.label]}
                for segment in sample.segments
            ]
            + [{"segment": span, "label": manifest.classes[0]} for span in ([2, 1], [4.5, 6])],
        }
        for sample in manifest.samples
    }
    (root / labels).write_text(json.dumps({"database": database}))
    assert load_manifest(root, kind=kind) == manifest


def test_a_bad_label_row_is_reported_with_its_line(tmp_path):
    (tmp_path / "Diving_val.txt").write_text("video_validation_0000001  1.0 2.0\n\nvideo_validation_0000001  3,5\n")
    with pytest.raises(TvaError, match=r"Diving_val\.txt, line 3"):
        load_manifest(tmp_path, kind="thumos14")


def test_thumos14_text_files_give_exactly_opentads_segments(shared):
    directory = shared / "data/annotations/thumos14"
    database = json.loads((directory / "opentad/thumos_14_anno.json").read_text())["database"]
    for label_format in ("original", "opentad"):
        manifest = thumos14.build(parse_settings({"kind": "thumos14"}), Inputs(directory / label_format))
        assert list(manifest.classes) == (directory / "opentad/category_idx.txt").read_text().split()
        assert Counter(sample.split for sample in manifest.samples) == {"train": 200, "test": 211}
        for sample in manifest.samples:
            video = database[sample.id]
            expected = sorted(
                (manifest.classes.index(item["label"]), *item["segment"]) for item in video["annotations"]
            )
            assert get_spans(apply_duration(sample, video["duration"])) == expected, sample.id


@pytest.mark.parametrize(
    "text",
    [
        INDEX,
        "\ufeff" + INDEX.replace(",", ";").replace("\n", "\r\n"),
        INDEX.replace(",", "\t").replace("/", "\\"),
        "My pets; 2026,,\n\n" + INDEX.replace("video,label", "Video, LABEL ").replace("train\n", "Train\n,,\n"),
        "".join(f'"a, b",{line}\n' for line in INDEX.splitlines()),
    ],
)
def test_an_index_reads_the_same_in_all_csv_dialects(pets, text):
    (pets / "index.csv").unlink()
    (pets.parent / "pets.csv").write_bytes(text.encode())
    manifest = load_manifest(pets, kind="folder")
    assert [(sample.id, manifest.classes[sample.label], sample.split) for sample in manifest.samples] == [
        ("cats/1", "cat", "train"),
        ("cats/2", "cat", "test"),
        ("dogs/1", "café dog", "train"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (INDEX.replace("label", "class").encode(), "no header row"),
        (INDEX.replace("test", "val").encode(), "line 3: split must be train or test"),
        (INDEX.replace("cat,test", ",test").encode(), "line 3: the label is empty"),
        (INDEX.replace("cat,test", "Cat,test").encode(), "line 3: label 'Cat' is also spelt 'cat'"),
        (INDEX.replace("cat,test", "cat\0,test").encode(), "line 3: remove the control character"),
        (INDEX.replace("cats/2", "../2").encode(), "line 3: .* must be a path inside"),
        (INDEX.replace("cats/2", "cats/1").encode(), "more than once: cats/1"),
        (INDEX.replace("test", "train").encode(), "the test split has no usable video"),
        (INDEX.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_an_invalid_index_is_rejected_with_its_cause(pets, content, message):
    (pets / "index.csv").write_bytes(content)
    with pytest.raises(TvaError, match=message):
        load_manifest(pets, kind="folder")


def test_all_bad_videos_are_listed_or_skipped(pets):
    (pets / "index.csv").write_text(INDEX + "gone.mp4,cat,test\njunk.mp4,cat,test\n", encoding="utf-8")
    (pets / "junk.mp4").write_bytes(b"not a video")
    with pytest.raises(TvaError, match=r"(?s)2 of 5 videos.*gone\.mp4.*junk\.mp4"):
        load_manifest(pets, kind="folder")
    manifest = load_manifest(pets, kind="folder", skip_missing=True, exclude=["dogs/1"])
    assert [sample.id for sample in manifest.samples] == ["cats/1", "cats/2"]
    assert [sample.id for sample in manifest.skipped] == ["dogs/1", "gone", "junk"]
    with pytest.raises(TvaError, match="did you mean 'dogs/1'"):
        load_manifest(pets, kind="folder", exclude=["dog/1"])
    with pytest.raises(TvaError, match="no directory"):
        load_manifest(pets / "absent", kind="folder")


def test_a_custom_reader_is_inspected_and_validated(pets, monkeypatch):
    (pets / "pet_reader.py").write_text(
        "from tva.datasets.manifest import Manifest, Sample\n"
        "def read(settings, inputs):\n"
        "    paths = {'train': str(inputs.root / 'cats/1.mp4'), 'test': str(inputs.root / 'cats/2.mp4')}\n"
        "    label = settings.options['label']\n"
        "    samples = [Sample(id=split, path=path, split=split, label=label) for split, path in paths.items()]\n"
        "    return Manifest(classes=['cat'], samples=samples)\n"
    )
    monkeypatch.syspath_prepend(pets)
    manifest = load_manifest(pets, kind="pet_reader:read", options={"label": 0})
    assert [sample.duration for sample in manifest.samples] == [1, 1]
    with pytest.raises(TvaError, match="labels from 0 to 0"):
        load_manifest(pets, kind="pet_reader:read", options={"label": 1})


@pytest.mark.parametrize("kind", plugins.list_plugins("tva.datasets.kinds"))
def test_only_what_changes_the_manifest_is_in_a_kinds_identity(kind):
    template = {"question": "What?", "answers": {"cat": "a cat", "dog": "a dog"}, "options": 2}
    required = {"spliced": {"source": "clips"}, "label-questions": {"source": "clips", "tasks": {"pet": template}}}
    required["faces"] = {"landmarks": "landmarks.dat"}
    values = {"kind": kind} | required.get(kind, {})
    identity = parse_settings(values).get_cache_key_settings()
    sampling = {"size": 200, "stride": 2} if kind == "faces" else {"size": 32, "frames": 2}
    assert (
        parse_settings(values | {"samples": 3, "note": "x", "sampling": sampling}).get_cache_key_settings() == identity
    )
    assert parse_settings(values | {"exclude": ["a"]}).get_cache_key_settings() != identity


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kind": "ucf"}, "`kind` must be"),
        ({"kind": "demo", "folder": "x"}, "generates its videos"),
        ({"kind": "demo", "sampling": {"size": 32, "frames": 8, "stride": 2}}, "exactly one"),
        ({"kind": "spliced", "source": "a", "length": 100, "piece": [60, 90]}, "cannot add up"),
    ],
)
def test_bad_settings_are_rejected(values, message):
    with pytest.raises(ValidationError, match=message):
        parse_settings(values)


def test_sample_paths_are_relative_if_the_root_is(pets, monkeypatch):
    (pets / "questions.csv").write_text("video,question,options,answer\ncats/1.mp4,Which?,x|y,A\n")
    monkeypatch.chdir(pets.parent)
    for kind in ["folder", "ucf101", "videos", "questions"]:
        assert load_manifest(Path("pets"), kind=kind).samples[0].path == "pets/cats/1.mp4"


def read_thumos_json(root, videos, categories=None):
    """`videos` maps a name to its subset and labels. Return the classes, and each video's split and class names."""
    database = {
        name: {"subset": subset, "annotations": [{"segment": [0, 1], "label": label} for label in labels]}
        for name, (subset, *labels) in videos.items()
    }
    (root / "thumos_14_anno.json").write_text(json.dumps({"database": database}))
    if categories:
        (root / "category_idx.txt").write_text("\n".join(categories))
    manifest = thumos14.build(parse_settings({"kind": "thumos14"}), Inputs(root))
    return manifest.classes, {
        sample.id: (sample.split, *(manifest.classes[segment.label] for segment in sample.segments))
        for sample in manifest.samples
    }


@pytest.mark.parametrize("subsets", [("training", "validation"), ("Validation", "Test"), ("train", "testing")])
@pytest.mark.parametrize(
    ("diving", "long_jump", "ambiguous", "categories"),
    [
        ("Diving", "LongJump", "Ambiguous", None),
        ("Diving", "LongJump", "ambiguous", ["Diving", "LongJump"]),
        ("diving", "Long_jump", "Ambiguous", ["Ambiguous", "Diving", "LongJump"]),
        (0, 1, "Ambiguous", ["Diving", "LongJump"]),
        ("1", 2, 0, ["Ambiguous", "Diving", "LongJump"]),
    ],
)
def test_opentad_subsets_and_labels_are_normalised(tmp_path, subsets, diving, long_jump, ambiguous, categories):
    train, test = subsets
    videos = {"a": (train, ambiguous, diving), "b": (test, long_jump), "c": (test, ambiguous), "d": (test,)}
    assert read_thumos_json(tmp_path, videos, categories) == (
        ("Diving", "LongJump"),
        {"a": ("train", "Diving"), "b": ("test", "LongJump"), "d": ("test",)},
    )


@pytest.mark.parametrize(
    ("video", "categories", "message"),
    [
        (("trainig", "Diving"), None, "video 'c' has the unknown subset 'trainig'"),
        (("testing", "Diving"), None, r"\['testing', 'training', 'validation'\] do not define two splits"),
        (("training", 3), None, "label 3 is not a class name: integer labels need a file category_idx.txt"),
        (("training", None), None, "must be a class name or a class index; got None"),
        (("training", 1), ["Diving"], "label '1' is none of the classes in .*category_idx.txt"),
        (("training", "Divng"), ["Diving"], "did you mean 'Diving'"),
        (("training", "diving"), None, "'diving' is also spelt 'Diving'"),
    ],
)
def test_invalid_opentad_subsets_and_labels_are_rejected(tmp_path, video, categories, message):
    with pytest.raises(TvaError, match=message):
        read_thumos_json(tmp_path, {"a": ("training", "Diving"), "b": ("validation", "Diving"), "c": video}, categories)


def test_unicode_normalisation_forms_of_a_label_are_one_class(pets):
    (pets / "index.csv").write_text(INDEX.replace("cat,test", "cafe\u0301 dog,test"), encoding="utf-8")
    assert [sample.label for sample in load_manifest(pets, kind="folder").samples] == [1, 0, 0]
