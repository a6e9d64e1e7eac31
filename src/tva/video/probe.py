"""Measure and validate a video from its packets, without decoding it."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from pathlib import Path

from tva.errors import TvaError
from tva.video.process import LOG_OPTIONS, format_file_url, open_process, require_file

HEADER_ENTRIES = "stream=time_base,nb_frames,width,height,sample_aspect_ratio:format=format_name,duration"
MAX_HOURS, MAX_SIDE = 24, 8192
LARGE_FILE_BYTES = 10**8
"""Reading the packets of a larger file is slow, so its header is validated first."""
AVI_TOLERANCE_SECONDS = 1
"""The header of a valid AVI file often declares one or two more frames than the file contains."""


@dataclass(frozen=True)
class VideoMetadata:
    duration: float
    packet_count: int
    """Nearly always equal to the frame count, which only decoding determines exactly."""
    sample_aspect_ratio: float = 1.0
    """The displayed width of a stored pixel divided by its height, before any rotation."""


def probe_video(path: Path) -> VideoMetadata:
    require_file(path)
    if path.stat().st_size > LARGE_FILE_BYTES:
        _check_limits(path, _read_header(path, HEADER_ENTRIES))
    header: dict[str, str] = {}
    packet_count, first_tick, last_tick, end = 0, inf, -inf, 0
    for section, fields in _read_sections(path, f"packet=pts,dts,duration,flags:{HEADER_ENTRIES}"):
        if section != "packet":
            header |= fields
        elif "D" not in fields["flags"]:  # an edit list discards the packets flagged D
            start = int(fields.get("pts", fields.get("dts", end)))
            end = start + int(fields.get("duration", 0))
            packet_count, first_tick, last_tick = packet_count + 1, min(first_tick, start), max(last_tick, end)
    _check_limits(path, header)
    if not packet_count:
        raise TvaError(f"{path}: the file holds no video")
    time_base = float(Fraction(header["time_base"]))
    # An AVI file that is truncated between two packets reads without an error, but its header has the tick count.
    missing_seconds = (int(header.get("nb_frames", 0)) - last_tick) * time_base
    if header["format_name"] == "avi" and missing_seconds > AVI_TOLERANCE_SECONDS:
        raise TvaError(f"{path}: the video is truncated: it ends after {last_tick * time_base:.1f} s")
    return VideoMetadata(
        round((last_tick - first_tick) * time_base, 6), packet_count, _parse_sample_aspect_ratio(header)
    )


def probe_geometry(path: Path) -> tuple[float, int]:
    """Return the sample aspect ratio and the rotation in degrees, reading only the header."""
    header = _read_header(path, f"{HEADER_ENTRIES}:stream_side_data=rotation")
    _check_limits(path, header)
    # Recent versions of ffprobe prefix the key with the type of the side data.
    rotation = next((int(value) for key, value in header.items() if key.endswith("rotation")), 0)
    return _parse_sample_aspect_ratio(header), rotation


def _read_header(path: Path, entries: str) -> dict[str, str]:
    return {key: value for _, fields in _read_sections(path, entries) for key, value in fields.items()}


def _read_sections(path: Path, entries: str) -> Iterator[tuple[str, dict[str, str]]]:
    command = [
        "ffprobe",
        *LOG_OPTIONS,
        "-select_streams",
        "V:0",
        "-show_entries",
        entries,
        "-of",
        "compact",
        format_file_url(path),
    ]
    with open_process(command, path) as output:
        for line in output:
            section, *pairs = line.decode().strip().split("|")
            yield section, dict(pair.split("=", 1) for pair in pairs if "=" in pair and not pair.endswith("N/A"))


def _parse_sample_aspect_ratio(header: dict[str, str]) -> float:
    numerator, denominator = map(int, header.get("sample_aspect_ratio", "0:1").split(":"))
    return numerator / denominator if numerator > 0 and denominator > 0 else 1.0


def _check_limits(path: Path, header: dict[str, str]) -> None:
    if (hours := float(header.get("duration", 0)) / 3600) > MAX_HOURS:
        raise TvaError(f"{path}: the video lasts {hours:.1f} hours, and the limit is {MAX_HOURS}: trim it")
    width, height = int(header.get("width", 0)), int(header.get("height", 0))
    if (side := max(width, height)) > MAX_SIDE:
        raise TvaError(f"{path}: a side of the frame has {side} pixels, and the limit is {MAX_SIDE}: downscale it")
    ratio = _parse_sample_aspect_ratio(header)
    if (displayed_width := round(width * ratio)) > MAX_SIDE:
        raise TvaError(
            f"{path}: a sample aspect ratio of {ratio:g} gives a width of {displayed_width} pixels, "
            f"and the limit is {MAX_SIDE}: correct the ratio or downscale the video"
        )
