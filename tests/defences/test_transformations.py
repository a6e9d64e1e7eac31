import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data

from tva import plugins
from tva.compute.spans import split_spans
from tva.defences.chain import Chain, apply_defence
from tva.metrics.quality import compute_psnr
from tva.study.defence import CHAINS, TRANSFORMATIONS, parse_defence

KINDS = [*plugins.list_plugins(TRANSFORMATIONS), *CHAINS]


def make_frames(frame_count=12, height=33, width=47):
    lefts = range(150, 150 + 2 * frame_count, 2)
    return np.stack([data.chelsea()[100 : 100 + height, left : left + width] for left in lefts])


def get_source_indices(defence, frames=200, seed=0):
    """Return the source index of each output frame, from a video whose brightness is its frame index."""
    numbered = np.arange(frames, dtype=np.uint8).repeat(3).reshape(frames, 1, 1, 3)
    return apply_defence(numbered, parse_defence(defence), seed)[:, 0, 0, 0].astype(int)


@pytest.mark.parametrize("kind", KINDS)
def test_every_defence_keeps_the_shape_and_is_random_only_if_declared(kind):
    defence, clean = parse_defence(kind), make_frames()
    first, repeated, other = (apply_defence(clean, defence, seed) for seed in (1, 1, 2))
    assert (first.shape, first.dtype) == (clean.shape, np.uint8)
    assert not np.array_equal(first, clean)
    assert np.array_equal(first, repeated)
    assert np.array_equal(first, other) != any(config.random for config in defence)
    assert apply_defence(clean[:1], defence, 0).shape == clean[:1].shape


@pytest.mark.parametrize("defence", [*KINDS, [{"kind": "h264", "keyframes": 5}, "jitter"]], ids=str)
def test_chunked_output_equals_unchunked_output(defence):
    pixels, chain = torch.tensor(make_frames()).float(), Chain(parse_defence(defence), 12, np.random.default_rng(0))
    whole, chunked = (
        torch.cat([chain(pixels[chain.sources(span)], span) for span in split_spans(12, size)]) for size in (12, 7)
    )
    torch.testing.assert_close(chunked, whole)


@given(st.integers(1, 200), st.integers(0, 1000))
def test_temporal_defences_keep_each_frame_near_its_time(frames, seed):
    times = np.arange(frames)
    assert np.abs(get_source_indices("jitter", frames, seed) - times).max() <= 2
    dropped = get_source_indices("drop", frames, seed)
    assert all(
        current in (time, previous) for time, current, previous in zip(times, dropped, [0, *dropped], strict=False)
    )
    # Interpolating a ramp gives the ramp, away from the ends.
    assert (get_source_indices("resample", frames, seed) == times)[2:-2].all()


def test_frames_are_dropped_and_resampled_at_the_requested_rate():
    assert len(set(get_source_indices({"kind": "drop", "share": 0.3}, 250))) == pytest.approx(175, abs=20)
    noise = np.random.default_rng(0).integers(256, size=(200, 4, 4, 3), dtype=np.uint8)
    kept = (apply_defence(noise, parse_defence({"kind": "resample", "rates": [0.4, 0.4]}), 0) == noise).all((1, 2, 3))
    assert kept.sum() == pytest.approx(80, abs=2)


@pytest.mark.parametrize(
    ("defence", "reference"),
    [
        ({"kind": "smooth", "frames": 2}, lambda frames: ndimage.uniform_filter1d(frames, 5, axis=0, mode="nearest")),
        ({"kind": "blur", "sigma": 2}, lambda x: ndimage.gaussian_filter(x, (0, 2, 2, 0), mode="nearest", truncate=3)),
    ],
)
def test_filters_match_scipy(defence, reference):
    assert (
        np.abs(apply_defence(make_frames(), parse_defence(defence), 0) - reference(make_frames().astype(float))).max()
        < 0.501
    )


def test_h264_matches_a_file_encoded_by_ffmpeg(tmp_path):
    clean, raw = make_frames(12, 32, 48), ["-f", "rawvideo", "-pix_fmt", "rgb24"]
    ffmpeg, exact = ["ffmpeg", "-v", "error"], ["-sws_flags", "accurate_rnd+full_chroma_int", "-threads", "1"]
    coding = ["-c:v", "libx264", "-crf", "30", "-pix_fmt", "yuv420p", *exact, tmp_path / "a.mp4"]
    subprocess.run([*ffmpeg, *raw, "-s", "48x32", "-i", "-", *coding], input=clean.tobytes(), check=True)
    decoded = subprocess.check_output([*ffmpeg, "-i", tmp_path / "a.mp4", *raw, *exact, "-"])
    assert apply_defence(clean, parse_defence({"kind": "h264", "crf": 30}), 0).tobytes() == decoded


@pytest.mark.parametrize(
    ("kind", "parameter", "fine", "coarse"), [("jpeg", "quality", 95, 20), ("h264", "crf", 10, 40)]
)
def test_a_codec_follows_its_quality_setting_and_has_a_straight_through_gradient(kind, parameter, fine, coarse):
    clean = make_frames()
    better, worse = (
        apply_defence(clean, parse_defence({"kind": kind, parameter: value}), 0) for value in (fine, coarse)
    )
    assert compute_psnr(clean, better) > max(35, compute_psnr(clean, worse) + 4)
    assert abs(better.mean() - clean.mean()) < 0.5
    pixels = torch.tensor(clean).float().requires_grad_()
    Chain(parse_defence(kind), 12, np.random.default_rng(0))(pixels, slice(0, 12)).backward(pixels.detach())
    assert torch.equal(pixels.grad, pixels)


@pytest.mark.parametrize(
    ("defence", "message"),
    [
        ("jpg", "did you mean 'jpeg'"),
        ([], "at least 1"),
        ({"kind": "jpeg", "qualty": 3}, "did you mean 'quality'"),
        ({"kind": "resample", "rates": [0.9, 0.5]}, "lowest, highest"),
    ],
)
def test_invalid_settings_are_rejected_with_the_cause(defence, message):
    with pytest.raises(ValueError, match=message):
        parse_defence(defence)
