"""Select the frames of a clip."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from tva.study.sampling import Sampling

TOLERANCE_SECONDS = 1e-5
"""Timestamps are rounded to microseconds, so a timestamp can slightly exceed the exact time of its frame."""


class Bounds(NamedTuple):
    """Seconds from the video's first frame."""

    start: float = 0.0
    end: float = inf


def select_frame_indices(times: Sequence[float], bounds: Bounds, sampling: Sampling) -> tuple[list[int], list[float]]:
    """Return the indices in `times` of the selected frames, and their times from the clip's start."""
    find_frame = _find_displayed_frame if sampling.choice == "seedbench" else _find_nearest_frame
    first, last = (find_frame(times, time) for time in bounds)
    frame_count = last - first + 1
    count = sampling.frames or frame_count
    if sampling.choice == "mvbench":
        offsets = _compute_segment_centres(frame_count, count)
    elif sampling.choice == "seedbench" and frame_count > count:
        # SEED-Bench's code omits the last frame. The frames in its archive are already sampled, and are all kept.
        offsets = _compute_segment_centres(frame_count - 1, count)
    else:
        offsets = compute_uniform_indices(frame_count, count)
    return [first + offset for offset in offsets], [times[first + offset] - times[first] for offset in offsets]


def compute_uniform_indices(frame_count: int, count: int) -> list[int]:
    """Return `count` indices, uniformly spaced from 0 to `frame_count - 1`. They repeat if `count > frame_count`."""
    return np.linspace(0, frame_count - 1, count).round().astype(int).tolist()


def _compute_segment_centres(frame_count: int, count: int) -> list[int]:
    """Return the middle indices of `count` equal segments, rounded as in MVBench and SEED-Bench."""
    width = (frame_count - 1) / count
    return [int(width / 2) + round(width * segment) for segment in range(count)]


def _find_nearest_frame(times: Sequence[float], time: float) -> int:
    next_index = bisect_left(times, time)
    neighbours = max(next_index - 1, 0), min(next_index, len(times) - 1)
    return min(neighbours, key=lambda index: abs(times[index] - time))


def _find_displayed_frame(times: Sequence[float], time: float) -> int:
    return max(bisect_right(times, time + TOLERANCE_SECONDS) - 1, 0)
