import subprocess

import numpy as np
import pytest

import tva
from tva.errors import TvaError
from tva.study.sampling import Sampling
from tva.video import clip, probe
from tva.video.extract import extract_clips, extract_sparse_clip
from tva.video.sampling import Bounds


def generate_video(path, source, *options):
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, *options, path], check=True)
    return path


@pytest.mark.parametrize("fps", [None, 0.3])
def test_sparse_extraction_of_an_hour_long_video_matches_the_frame_store(tmp_path, fps):
    video, sampling = (
        generate_video(tmp_path / "a.mp4", "testsrc2=s=64x48:r=0.2:d=3600"),
        Sampling(size=32, frames=8, fps=fps),
    )
    assert sampling.is_sparse(probe.probe_video(video).duration)
    extract_clips(video, sampling, tmp_path / "store", {tmp_path / "stored": Bounds()})
    extract_sparse_clip(video, sampling, tmp_path / "sparse")
    for read in (clip.read_frames, clip.read_times):
        assert np.array_equal(read(tmp_path / "stored"), read(tmp_path / "sparse"))


@pytest.mark.parametrize("size", ["3840x2160", "1080x1920"])
def test_one_large_frame_fills_a_clip(tmp_path, size):
    video = generate_video(tmp_path / "a.MOV", f"color=red:s={size}", "-frames:v", "1", "-preset", "ultrafast")
    frames = tva.read_video(video, frames=8, size=32)
    assert frames.shape == (8, 32, 32, 3)
    assert np.abs(frames - np.array([255, 0, 0])).max() < 6


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("source", "message"),
    [("color=s=16x16:r=1/1000:d=90000", "lasts 25.0 hours"), ("color=s=8200x16:d=0.1", "8200 pixels")],
)
def test_a_video_that_exceeds_a_limit_is_rejected(tmp_path, monkeypatch, source, message, is_large):
    if is_large:
        read_sections = probe._read_sections
        monkeypatch.setattr(probe, "LARGE_FILE_BYTES", 0)
        monkeypatch.setattr(
            probe, "_read_sections", lambda path, entries: read_sections(path, entries.replace("packet=", "?"))
        )
    with pytest.raises(TvaError, match=message):
        tva.read_video(generate_video(tmp_path / "a.mkv", source, "-c:v", "ffv1"), frames=1)
