"""Data sets whose videos are generated."""

from itertools import groupby, islice, pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tva.datasets.catalogue import build_manifest
from tva.datasets.kinds.spliced import Clip, sample_clips
from tva.datasets.manifest import Manifest, Sample
from tva.errors import TvaError
from tva.study.dataset import Demo, Spliced
from tva.video.encode import encode_video
from tva.video.read import read_video


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Clips whose colour encodes class (red), split (green) and frame index (blue). Class b is shorter than a chunk."""
    directory, samples = tmp_path_factory.mktemp("source"), []
    for green, split in enumerate(["train", "test"]):
        for label, length in enumerate([30, 3, 30]):
            path = directory / f"{split}{label}.avi"
            encode_video(path, [np.full((16, 16, 3), (label, green, blue), np.uint8) for blue in range(length)], fps=30)
            samples.append(Sample(id=path.stem, path=str(path), split=split, label=label))
    return Manifest(classes=("a", "b", "c"), samples=samples)


def build_spliced(source, directory, **changes):
    values = {"background": ["a"], "train_videos": 2, "test_videos": 1, "length": 50, "piece": (5, 12)} | changes
    return build_manifest(
        Spliced(kind="spliced", source="clips", fps=30, size=16, **values), None, directory, source, 2
    )


def get_checksums(manifest):
    return {sample.id: sample.sha256 for sample in manifest.samples}


def test_demo_clips_move_differ_and_stay_the_same_when_more_are_added(tmp_path):
    few, more = (
        build_manifest(
            Demo(kind="demo", train_per_class=count, test_per_class=1, length=4, size=32),
            None,
            tmp_path / str(count),
            None,
            2,
        )
        for count in (1, 2)
    )
    assert get_checksums(few).items() < get_checksums(more).items()
    assert len(set(get_checksums(more).values())) == 15
    assert all(sample.id.startswith(more.classes[sample.label]) for sample in more.samples)
    frames = read_video(few.samples[0].path).astype(int)
    assert frames.shape == (4, 32, 32, 3)
    assert np.abs(np.diff(frames, axis=0)).mean((1, 2, 3)).min() > 2


def test_spliced_boundaries_are_frame_exact_and_splits_are_disjoint(source, tmp_path):
    manifest = build_spliced(source, tmp_path)
    assert manifest.classes == ("b", "c")
    starts = set()
    for sample in manifest.samples:
        red, green, blue = read_video(sample.path)[:, 8, 8].astype(int).T
        assert len(red) == 50 == round(sample.duration * 30)
        assert set(green) == {int(sample.split == "test")}
        runs = [(label, list(run)) for label, run in groupby(range(50), red.__getitem__) if label]
        assert [(segment.label + 1, segment.start, segment.end) for segment in sample.segments] == [
            (label, run[0] / 30, (run[-1] + 1) / 30) for label, run in runs
        ]
        assert all(5 <= len(run) <= 12 and set(np.abs(np.diff(blue[run]))) == {1} for _, run in runs)
        starts |= {blue[run[0]] for label, run in runs if label == 2}
    assert len(starts) > 1


def test_spliced_videos_depend_only_on_the_seed(source, tmp_path):
    first = get_checksums(build_spliced(source, tmp_path / "first"))
    assert first.items() < get_checksums(build_spliced(source, tmp_path / "more", train_videos=3)).items()
    assert not first.items() & get_checksums(build_spliced(source, tmp_path / "other", seed=1)).items()


@pytest.mark.parametrize(("background", "message"), [(["z"], "unknown class 'z'"), (["a", "b", "c"], "two classes")])
def test_an_invalid_background_is_rejected(source, tmp_path, background, message):
    with pytest.raises(TvaError, match=message):
        build_spliced(source, tmp_path, background=background)


@given(st.lists(st.sampled_from([None, 0, 1, 2]), min_size=2, max_size=12), st.integers(0, 1000))
def test_clips_are_sampled_without_replacement_and_no_class_repeats(labels, seed):
    assume(len(set(labels)) > 1)
    clips = [Clip(str(number), label) for number, label in enumerate(labels)]
    sequence = list(islice(sample_clips(clips, np.random.default_rng(seed)), 5 * len(clips)))
    assert all(left.label is None or left.label != right.label for left, right in pairwise(sequence))
    if all(2 * labels.count(label) <= len(labels) for label in range(3)):
        assert all(
            set(sequence[start : start + len(clips)]) == set(clips) for start in range(0, len(sequence), len(clips))
        )


def test_spliced_videos_use_only_the_frames_within_a_clips_bounds(source, tmp_path):
    bounds = {"train": {"end": 0.5}, "test": {"start": 0.5}}
    samples = [sample.model_copy(update=bounds[sample.split]) for sample in source.samples if sample.label != 1]
    for sample in build_spliced(Manifest(classes=source.classes, samples=samples), tmp_path).samples:
        frame_indices = set(read_video(sample.path)[:, 8, 8, 2].tolist())
        assert frame_indices <= set(range(15) if sample.split == "train" else range(15, 30))


def test_generated_videos_are_identical_in_another_directory_and_have_relative_paths(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for settings in [
        Demo(kind="demo", train_per_class=1, test_per_class=1, length=2, size=32),
        Spliced(kind="spliced", source="clips", train_videos=1, test_videos=1, length=20, piece=(5, 12), size=16),
    ]:
        directory = Path("work", settings.kind)
        relative = build_manifest(settings, None, directory, source, 1)
        absolute = build_manifest(settings, None, tmp_path / "other" / settings.kind, source, 2)
        assert get_checksums(relative) == get_checksums(absolute)
        assert sorted(Path(sample.path) for sample in relative.samples) == sorted(directory.iterdir())
