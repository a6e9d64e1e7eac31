"""Read a video without a frame store, sampling the same frames as the workflow."""

from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from pathlib import Path

import numpy as np

from tva.errors import TvaError
from tva.executables import ensure_executable
from tva.study.sampling import Fit, Sampling
from tva.video.decode import Frame, decode_video
from tva.video.probe import probe_video
from tva.video.sampling import compute_uniform_indices


def read_video(path: str | Path, frames: int | None = None, size: int | None = None) -> np.ndarray:
    """Return uint8 [T, H, W, 3] as displayed: every frame, or `frames` uniformly spaced ones.

    With `size`, the short side is resized to `size` and the centre square is cropped.
    """
    for name, value in {"frames": frames, "size": size}.items():
        if value is not None and not (isinstance(value, Integral) and value > 0):
            raise TvaError(f"`{name}` must be a positive whole number, not {value!r}")
    ensure_executable("ffmpeg")
    path = Path(path)
    if frames is None:
        probe_video(path)
        return np.stack([frame for _, frame in decode_video(path, size)])
    return np.stack([frame for _, frame in read_uniform_frames(path, frames, size)])


def read_sampled_frames(path: Path, sampling: Sampling, apply_sar: bool = True) -> Iterator[Frame]:
    """Apply `sampling` to a whole video. Unlike the workflow, this does not repeat the frames of a short video."""
    size, fps, fit = sampling.size, sampling.fps, sampling.fit
    if sampling.frames:
        return iter(dict(read_uniform_frames(path, sampling.frames, size, fps, fit, apply_sar)).items())
    probe_video(path)
    return islice(decode_video(path, size, fps, fit, apply_sar), 0, None, sampling.stride)


def read_uniform_frames(
    path: Path, count: int, size: int | None, fps: float | None = None, fit: Fit = "crop", apply_sar: bool = True
) -> list[Frame]:
    """Return `count` uniformly spaced frames. If the frame count is not the packet count, this decodes twice."""

    def decode_selected(expected_count: int) -> tuple[dict[int, Frame], int]:
        indices, selected = set(compute_uniform_indices(expected_count, count)), {}
        for index, frame in enumerate(decode_video(path, size, fps, fit, apply_sar)):
            if index in indices:
                selected[index] = frame
        return selected, index + 1

    packet_count = probe_video(path).packet_count
    selected, frame_count = decode_selected(packet_count)
    if frame_count != packet_count:
        selected, _ = decode_selected(frame_count)
    return [selected[index] for index in compute_uniform_indices(frame_count, count)]
