"""Clip bounds, the benchmarks' frame sampling, resizing, and image sequences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tva.storage.files import read_json
from tva.study.sampling import Sampling
from tva.video import clip
from tva.video.encode import encode_video
from tva.video.extract import extract_clips, extract_image_clips
from tva.video.sampling import Bounds, select_frame_indices

RATES = st.sampled_from([3, 15, 24, 30000 / 1001, 60000 / 1001])


def make_timestamps(frame_count, fps):
    return [round(index / fps, 6) for index in range(frame_count)]


@given(RATES, st.integers(0, 99), st.integers(0, 200), st.floats(-0.49, 0.49), st.integers(1, 16))
def test_mvbench_frames_follow_its_formula(fps, first, length, offset, count):
    start, end = (first + offset) / fps, (first + length + offset) / fps
    first_index, last_index = max(0, round(start * fps)), min(round(end * fps), 149)
    expected = [
        int(
            first_index
            + (last_index - first_index) / count / 2
            + np.round((last_index - first_index) / count * segment)
        )
        for segment in range(count)
    ]
    assert (
        select_frame_indices(
            make_timestamps(150, fps), Bounds(start, end), Sampling(size=16, frames=count, choice="mvbench")
        )[0]
        == expected
    )


@given(RATES, st.integers(0, 99), st.integers(8, 200), st.sampled_from([0, 0.3, 0.9]))
def test_seedbench_frames_follow_its_formula(fps, first, length, offset):
    width = (min(first + length, 149) - first - 1) / 8
    expected = [first + int(width / 2) + int(np.round(width * segment)) for segment in range(8)]
    bounds = Bounds((first + offset) / fps, (first + length + offset) / fps)
    assert (
        select_frame_indices(make_timestamps(150, fps), bounds, Sampling(size=16, frames=8, choice="seedbench"))[0]
        == expected
    )


@pytest.mark.parametrize("choice", ["first-to-last", "mvbench", "seedbench"])
def test_clips_share_a_store_that_has_only_their_frames(tmp_path, choice):
    encode_video(tmp_path / "count.avi", [np.full((16, 16, 3), index, np.uint8) for index in range(200)], fps=10)
    sampling = Sampling(size=16, frames=3, choice=choice)
    spans = [Bounds(1.04, 1.96), Bounds(1.5, 2.5), Bounds(7, 7), Bounds(9.07, 10.02)]
    clips = {tmp_path / str(index): bounds for index, bounds in enumerate(spans)}
    extract_clips(tmp_path / "count.avi", sampling, tmp_path / "store", clips)
    for target, bounds in clips.items():
        indices, times = select_frame_indices(make_timestamps(200, 10), bounds, sampling)
        assert clip.read_frames(target)[:, 0, 0, 0].tolist() == indices
        assert clip.read_times(target) == pytest.approx(times)
    stored = [round(time * 10) for time in read_json(tmp_path / "store.times.json")["times"]]
    assert stored == [*range(10, 26), 70, *range(90, 102)]


@pytest.mark.parametrize(("fit", "edge"), [("crop", 0), ("squash", 200)])
def test_squash_keeps_the_edges_that_crop_removes(tmp_path, fit, edge):
    wide = np.zeros((32, 96, 3), np.uint8)
    wide[:, :24] = 200
    encode_video(tmp_path / "wide.avi", [wide])
    Image.fromarray(wide).save(tmp_path / "1.png")
    sampling = Sampling(size=16, frames=1, fit=fit)
    extract_clips(tmp_path / "wide.avi", sampling, tmp_path / "store", {tmp_path / "video": Bounds()})
    extract_image_clips(tmp_path, 1, sampling, {tmp_path / "images": Bounds()})
    for name in ["video", "images"]:
        assert clip.read_frames(tmp_path / name)[0, 8, [0, 15], 0].tolist() == pytest.approx([edge, 0], abs=1)


def test_images_are_in_natural_sort_order(tmp_path):
    for index in range(1, 13):
        Image.new("L", (16, 16), index).save(tmp_path / f"frame{index}.PNG")
    (tmp_path / "._frame1.PNG").write_text("macOS metadata")
    extract_image_clips(tmp_path, 2, Sampling(size=16, frames=4), {tmp_path / "clip": Bounds(3.5, 5)})
    assert clip.read_frames(tmp_path / "clip")[:, 0, 0, 2].tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize("size", [16, 48, 72, 112])
def test_the_store_is_lossless_at_widths_that_the_decoder_pads(tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), dtype=np.uint8)
    encode_video(tmp_path / "noise.avi", noise)
    extract_clips(
        tmp_path / "noise.avi", Sampling(size=size, frames=3), tmp_path / "store", {tmp_path / "clip": Bounds()}
    )
    assert np.array_equal(clip.read_frames(tmp_path / "clip"), noise)
