"""Decode source videos with ffmpeg. Decoding is always sequential, because seeking can return wrong frames."""

import io
import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np

from tva.errors import TvaError
from tva.study.sampling import Fit
from tva.video.probe import probe_geometry
from tva.video.process import LOG_OPTIONS, format_file_url, open_process, require_file

TICKS_PER_SECOND = 1_000_000
SCALE_FLAGS = "bicubic+accurate_rnd+full_chroma_int"

type Frame = tuple[float, np.ndarray]


def decode_video(
    path: Path, size: int | None = None, fps: float | None = None, fit: Fit = "crop", apply_sar: bool = True
) -> Generator[Frame]:
    """Yield each frame's time in seconds from the first frame, and the upright frame as uint8 [H, W, 3].

    With `apply_sar`, the frames of an anamorphic video have the displayed geometry instead of the stored one.
    """
    require_file(path)
    video = ffmpeg.input(format_file_url(path))["V:0"]
    if fps:
        video = video.filter("fps", fps)
    if size:
        video = _add_resize_filters(video, size, fit, apply_sar)
    elif apply_sar:
        video = _add_sar_filter(video, *probe_geometry(path))
    first_tick = None
    read_fd, write_fd = os.pipe()
    with (
        os.fdopen(read_fd) as timestamps,
        os.fdopen(write_fd, "w") as write_end,
        open_process(_build_command(video, write_fd), path, pass_fds=[write_fd]) as stream,
    ):
        write_end.close()
        # Only reading a frame has a timeout, but ffmpeg writes the timestamp before the frame.
        for frame in _read_ppm_frames(stream):
            tick = _read_timestamp(timestamps, path)
            first_tick = tick if first_tick is None else first_tick
            yield (tick - first_tick) / TICKS_PER_SECOND, frame
    if first_tick is None:
        raise TvaError(f"{path}: no frame could be decoded")


def _add_resize_filters(video: Any, size: int, fit: Fit, apply_sar: bool) -> Any:
    width = height = str(size)
    if fit == "crop":
        input_width = "(iw*sar)" if apply_sar else "iw"
        width = f"max({size},round({size}*{input_width}/ih))"
        height = f"max({size},round({size}*ih/{input_width}))"
    video = video.filter("scale", width, height, flags=SCALE_FLAGS)
    # Cropping in RGB keeps the centre exact: subsampled chroma allows only even offsets.
    return video.filter("format", "rgb24").filter("crop", size, size)


def _add_sar_filter(video: Any, sample_aspect_ratio: float, rotation: int) -> Any:
    """Rescale the stored width to square pixels. After ffmpeg's rotation by 90 or 270 degrees, that is the height."""
    if sample_aspect_ratio == 1:
        return video
    width, height = ("iw", "max(1,round(ih/sar))") if rotation % 180 == 90 else ("max(1,round(iw*sar))", "ih")
    return video.filter("scale", width, height, flags=SCALE_FLAGS)


def _build_command(video: Any, timestamp_fd: int) -> list[str]:
    # The metadata filter prints the timestamp of each frame that has the key.
    video = video.filter("settb", f"1/{TICKS_PER_SECOND}").filter("metadata", mode="add", key="stamp", value=1)
    video = video.filter("metadata", mode="print", key="stamp", file=f"pipe:{timestamp_fd}", direct=1)
    output = video.output(
        "pipe:", format="image2pipe", vcodec="ppm", pix_fmt="rgb24", fps_mode="passthrough", threads=1
    )
    return output.global_args(*LOG_OPTIONS, "-nostdin", "-xerror").compile()


def _read_timestamp(lines: Iterator[str], path: Path) -> int:
    line = next((line for line in lines if line.startswith("frame:")), "")
    if match := re.search(r" pts:(-?\d+)", line):
        return int(match[1])
    raise TvaError(f"{path}: a frame has no timestamp")


def _read_ppm_frames(stream: io.BufferedIOBase) -> Iterator[np.ndarray]:
    """Split a stream of PPM images. Each has its size in its header, which accounts for rotation and scaling."""
    while stream.readline():
        width, height = map(int, stream.readline().split())
        stream.readline()
        frame = np.empty((height, width, 3), np.uint8)
        if stream.readinto(frame.data) == frame.size:
            yield frame
