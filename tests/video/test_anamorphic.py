"""Anamorphic video. Each clip stores a frame that is displayed at 192 x 96 with a centred disc of diameter 64."""

import subprocess

import numpy as np
import pytest

import tva
from tva.errors import TvaError
from tva.study.sampling import Sampling
from tva.video.decode import decode_video
from tva.video.probe import probe_video
from tva.video.read import read_sampled_frames, read_uniform_frames

WIDTH, HEIGHT, DIAMETER = 192, 96, 64
RATIOS = [2, 4 / 3, 1, 2 / 3, 1 / 2]


def run_ffmpeg(*arguments, stdin=None):
    return subprocess.check_output(["ffmpeg", "-v", "error", *map(str, arguments)], input=stdin)


def write_disc_video(path, ratio, *options):
    """Draw the stored ellipse analytically, so that no scaler takes part in the expected geometry."""
    stored_width = round(WIDTH / ratio)
    y, x = np.mgrid[:HEIGHT, :stored_width] + 0.5
    frame = np.uint8(255) * (np.hypot(x * ratio - WIDTH / 2, y - HEIGHT / 2) < DIAMETER / 2)
    source = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", f"{stored_width}x{HEIGHT}", "-i", "-"]
    run_ffmpeg(*source, "-pix_fmt", "yuv420p", *options, path, stdin=frame.tobytes() * 3)
    return path


def write_anamorphic_video(directory, ratio, rotation=0):
    source = write_disc_video(directory / "source.mp4", ratio, "-vf", f"setsar={ratio}")
    run_ffmpeg("-display_rotation", rotation, "-i", source, "-c", "copy", directory / "rotated.mp4")
    return directory / "rotated.mp4"


def measure_disc(frame):
    """Return the height and the width of the disc in pixels."""
    mask = frame[..., 0] > 128
    return mask.any(1).sum(), mask.any(0).sum()


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("ratio", RATIOS)
def test_a_disc_stays_round(tmp_path, ratio, rotation):
    path = write_anamorphic_video(tmp_path, ratio, rotation)
    axis_order = slice(None, None, -1 if rotation % 180 else 1)
    assert probe_video(path).sample_aspect_ratio == pytest.approx(ratio)
    (_, full), (_, cropped), (_, squashed) = (
        next(decode_video(path, size, fit=fit)) for size, fit in [(None, "crop"), (48, "crop"), (48, "squash")]
    )
    assert full.shape[:2] == (HEIGHT, WIDTH)[axis_order]
    assert measure_disc(full) == pytest.approx((DIAMETER, DIAMETER), abs=1)
    assert measure_disc(cropped) == pytest.approx((32, 32), abs=1)
    assert measure_disc(squashed) == pytest.approx((32, 16)[axis_order], abs=1)


@pytest.mark.parametrize(
    ("bitstream_ratio", "name", "options"),
    [
        (2, "bitstream.h264", []),
        (2, "bitstream.ts", []),
        (0, "container.mkv", ["-aspect", "2"]),
        (1, "overridden.mp4", ["-aspect", "2"]),
        (0.5, "overridden.mkv", ["-aspect", "2"]),
    ],
)
def test_the_container_ratio_takes_precedence_over_the_bitstream_ratio(tmp_path, bitstream_ratio, name, options):
    source = write_disc_video(tmp_path / "source.mp4", 2, "-vf", f"setsar={bitstream_ratio}")
    run_ffmpeg("-i", source, "-c", "copy", *options, tmp_path / name)
    assert probe_video(tmp_path / name).sample_aspect_ratio == 2
    assert measure_disc(tva.read_video(tmp_path / name)[0]) == pytest.approx((DIAMETER, DIAMETER), abs=1)
    assert measure_disc(tva.read_video(tmp_path / name, frames=1, size=48)[0]) == pytest.approx((32, 32), abs=1)


def test_an_unset_ratio_means_square_pixels(tmp_path):
    path = write_disc_video(tmp_path / "unset.mp4", 1, "-vf", "setsar=0")
    assert probe_video(path).sample_aspect_ratio == 1
    assert measure_disc(tva.read_video(path, size=48)[0]) == pytest.approx((32, 32), abs=1)


@pytest.mark.parametrize(("apply_sar", "disc_width"), [(True, 32), (False, 16)])
def test_every_reader_passes_on_apply_sar(tmp_path, apply_sar, disc_width):
    path = write_anamorphic_video(tmp_path, 2)
    frames = [
        *read_uniform_frames(path, 2, 48, apply_sar=apply_sar),
        *read_sampled_frames(path, Sampling(size=48, frames=2), apply_sar=apply_sar),
        *read_sampled_frames(path, Sampling(size=48, stride=2), apply_sar=apply_sar),
    ]
    np.testing.assert_allclose([measure_disc(frame) for _, frame in frames], [(32, disc_width)] * 6, atol=1)


@pytest.mark.parametrize(("ratio", "apply_sar"), [(1, True), (4 / 3, False)])
@pytest.mark.parametrize("size", [None, 45, 47])
def test_the_stored_geometry_matches_plain_ffmpeg_exactly(tmp_path, ratio, apply_sar, size):
    path = tmp_path / "clip.mp4"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=s=150x100:d=0.1", "-vf", f"setsar={ratio}", path)
    scale = f"scale={size}:{size}:force_original_aspect_ratio=increase:flags=bicubic+accurate_rnd+full_chroma_int"
    filters = f"{scale},format=rgb24,crop={size}:{size}" if size else "null"
    expected = run_ffmpeg("-i", path, "-vf", filters, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    assert b"".join(frame.tobytes() for _, frame in decode_video(path, size, apply_sar=apply_sar)) == expected


def test_a_ratio_that_exceeds_the_size_limit_is_rejected(tmp_path):
    path = write_disc_video(tmp_path / "clip.mp4", 1, "-vf", "setsar=50")
    for read in (probe_video, lambda path: next(decode_video(path))):
        with pytest.raises(TvaError, match="sample aspect ratio of 50 gives a width of 9600 pixels"):
            read(path)
