"""Decoding, against clips whose frames encode their index."""

import csv
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tva.errors import TvaError
from tva.study.sampling import Sampling
from tva.video import clip, process
from tva.video.encode import encode_video
from tva.video.extract import extract_clips
from tva.video.probe import VideoMetadata, probe_video
from tva.video.read import read_video
from tva.video.sampling import Bounds

SCRIPT = Path(__file__).parents[1] / "support/make_awkward_videos.sh"
PATCHES = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (64, 64, 64)]
FRAME_INDICES = {"all": [*range(100)], "vfr": [*range(50), *range(50, 100, 5)], "from:10": [*range(10, 100)]}


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("edge_cases")
    subprocess.run(["bash", SCRIPT, directory], check=True)
    return directory


def read_expected_rows(directory):
    with (directory / "expected.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *arguments], check=True)


def read_frame_indices(frames):
    _, height, width, _ = frames.shape
    bars = frames[:, height // 4, (2 * np.arange(8) + 1) * width // 16].mean(-1) > 128
    return (bars @ 2 ** np.arange(8)).tolist()


def extract_clip(source, directory, **sampling):
    extract_clips(source, Sampling(**sampling), directory / "store.v1", {directory / "clip.v1": Bounds()})
    return clip.read_frames(directory / "clip.v1"), clip.read_times(directory / "clip.v1")


def test_every_valid_edge_case_clip_gives_the_expected_frames_and_times(video_directory, tmp_path):
    rows = [row for row in read_expected_rows(video_directory) if row["numbers"] in FRAME_INDICES]
    assert len(rows) == 26
    for row in rows:
        name, expected_indices = row["file"], FRAME_INDICES[row["numbers"]]
        frames = read_video(video_directory / name)
        height, width = int(row["height"]), int(row["width"])
        assert frames.shape == (len(expected_indices), height, width, 3), name
        assert read_frame_indices(frames) == expected_indices, name
        patches = frames[:, 3 * height // 4, (2 * np.arange(4) + 1) * width // 8].astype(int)
        if row["colour"] == "rgb":
            assert np.abs(patches - PATCHES).max() <= 6, name
        else:
            assert (patches == patches[..., :1]).all(), name

        sampled_frames, times = extract_clip(video_directory / name, tmp_path / name, size=height, stride=7)
        left = (width - height) / 2
        assert np.abs(sampled_frames - frames[::7, :, round(left) : round(left) + height].astype(int)).mean() < 3, name
        assert times == pytest.approx((np.array(expected_indices[::7]) - expected_indices[0]) / 25, abs=1e-3), name


def test_every_corrupt_clip_is_rejected_with_its_path(video_directory, tmp_path):
    corrupt_paths = [
        video_directory / row["file"]
        for row in read_expected_rows(video_directory)
        if row["numbers"] not in FRAME_INDICES
    ]
    assert len(corrupt_paths) == 4
    for name in ["vfr.mkv", "mpeg4.avi"]:
        content = (video_directory / name).read_bytes()
        corrupt_paths.append(tmp_path / f"cut-{name}")
        corrupt_paths[-1].write_bytes(content[: len(content) * 3 // 4])
    for path in [*corrupt_paths, tmp_path / "absent.mp4", tmp_path]:
        for read in (probe_video, read_video, lambda path: extract_clip(path, tmp_path / "out", size=32, frames=8)):
            with pytest.raises(TvaError, match=re.escape(str(path))):
                read(path)
    assert not list(tmp_path.glob("out/*"))


def test_an_avi_truncated_between_packets_is_rejected(video_directory, tmp_path):
    content = (video_directory / "mpeg4.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(content[: content.rindex(b"00dc", 0, content.rindex(b"idx1") * 2 // 3)])
    with pytest.raises(TvaError, match="ends after"):
        probe_video(tmp_path / "cut.avi")


@pytest.mark.parametrize(
    ("name", "duration", "packet_count"),
    [("bframes.mp4", 4, 100), ("editlist.mp4", 3.6, 90), ("start.ts", 4, 100), ("anim.gif", 4, 100)],
)
def test_probe_measures_the_displayed_frames(video_directory, name, duration, packet_count):
    assert probe_video(video_directory / name) == VideoMetadata(duration, packet_count)


@pytest.mark.parametrize(("name", "count"), [("opengop.mp4", 8), ("vfr.mkv", 1), ("rot90.mp4", 130)])
def test_the_api_and_the_workflow_give_the_same_frames(video_directory, tmp_path, name, count):
    frames, _ = extract_clip(video_directory / name, tmp_path, size=45, frames=count)
    assert frames.shape == (count, 45, 45, 3)
    assert np.array_equal(frames, read_video(video_directory / name, frames=count, size=45))


def test_sampling_uses_the_decoded_frame_count_if_the_packet_count_differs(video_directory, monkeypatch):
    monkeypatch.setattr("tva.video.read.probe_video", lambda path: VideoMetadata(4, 431))
    assert read_frame_indices(read_video(video_directory / "bframes.mp4", frames=4)) == [0, 33, 66, 99]


def test_fps_chooses_frames_by_timestamp(video_directory, tmp_path):
    frames, times = extract_clip(video_directory / "vfr.mp4", tmp_path, size=96, stride=10, fps=25)
    assert times == pytest.approx(np.arange(10) * 0.4)
    assert (
        np.abs(frames - read_video(video_directory / "ffv1.mkv")[::10, :, 16:112].astype(int)).mean((1, 2, 3)).max() < 3
    )


def test_a_stream_without_timestamps_decodes(video_directory, tmp_path):
    run_ffmpeg("-i", video_directory / "bframes.mp4", "-c", "copy", tmp_path / "raw.h264")
    assert read_frame_indices(read_video(tmp_path / "raw.h264")) == FRAME_INDICES["all"]
    assert extract_clip(tmp_path / "raw.h264", tmp_path, size=32, stride=25)[1] == pytest.approx([0, 1, 2, 3])


def test_stride_continues_when_the_resolution_changes(video_directory, tmp_path):
    for name, offset in [("bframes.mp4", "1"), ("w170.mp4", "5")]:
        run_ffmpeg("-i", video_directory / name, "-c", "copy", "-output_ts_offset", offset, tmp_path / f"{offset}.ts")
    (tmp_path / "list").write_text("file 1.ts\nfile 5.ts\n")
    run_ffmpeg("-f", "concat", "-i", tmp_path / "list", "-c", "copy", tmp_path / "both.ts")
    _, times = extract_clip(tmp_path / "both.ts", tmp_path, size=32, stride=30)
    assert times == pytest.approx(np.arange(0, 200, 30) / 25)


def test_the_store_is_lossless_and_is_reused_unless_corrupt(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tva.video.extract.FRAMES_PER_FILE", 4)
    noise = np.random.default_rng(0).integers(256, size=(9, 37, 37, 3), dtype=np.uint8)
    encode_video(tmp_path / "noise.avi", noise, fps=30)
    assert not clip.is_complete(tmp_path / "clip.v1")
    frames, times = extract_clip(tmp_path / "noise.avi", tmp_path, size=37, frames=9)
    assert clip.is_complete(tmp_path / "clip.v1")
    assert np.array_equal(frames, noise)
    assert times == pytest.approx(np.arange(9) / 30, abs=1e-6)
    (tmp_path / "noise.avi").unlink()
    assert np.array_equal(extract_clip(tmp_path / "noise.avi", tmp_path, size=37, frames=3)[0], noise[::4])

    (tmp_path / "store.v1.1.avi").write_bytes(b"")
    encode_video(tmp_path / "noise.avi", noise, fps=30)
    assert np.array_equal(extract_clip(tmp_path / "noise.avi", tmp_path, size=37, frames=3)[0], noise[::4])
    assert "store.v1.* is corrupt" in caplog.text

    (tmp_path / "clip.v1.json").write_text('{"format_version": 99}')
    with pytest.raises(TvaError, match="upgrade"):
        clip.read_frames(tmp_path / "clip.v1")


def test_special_characters_in_file_names_are_not_interpreted(video_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["-y.mp4", "take:1 'a' \"b\" [c];%03d é.mp4"]:
        shutil.copy(video_directory / "bframes.mp4", name)
        frames, _ = extract_clip(Path(name), Path(f"{name}.out"), size=32, frames=2)
        assert np.array_equal(frames, read_video(name, frames=2, size=32))


def test_memory_does_not_grow_with_the_video(tmp_path):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=128x128:d=40", "-c:v", "mpeg4", tmp_path / "long.mp4")
    tracemalloc.start()
    try:
        assert len(read_video(tmp_path / "long.mp4", frames=8)) == 8
        assert len(extract_clip(tmp_path / "long.mp4", tmp_path, size=128, stride=1)[0]) == 1000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * 128 * 128 * 3 / 10


def test_a_stalled_decoder_is_killed_and_the_file_named(video_directory, tmp_path, monkeypatch):
    (tmp_path / "ffmpeg").write_text(f"#!/bin/sh\necho $$ >'{tmp_path}/pid'\nexec sleep 600\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 1)
    with pytest.raises(TvaError, match=r"bframes\.mp4: ffmpeg made no progress"):
        extract_clip(video_directory / "bframes.mp4", tmp_path, size=32, frames=2)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize("options", [{"frames": 0}, {"size": -1}, {"frames": 2.5}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(TvaError, match="positive whole number"):
        read_video("any.mp4", **options)


@pytest.mark.parametrize(("module", "forbidden_modules"), [("clip", {"decord", "ffmpeg"}), ("read", {"decord"})])
def test_readers_import_no_decoder_that_they_do_not_need(module, forbidden_modules):
    code = f"import sys, tva.video.{module}; print(*sys.modules)"
    assert not forbidden_modules & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
