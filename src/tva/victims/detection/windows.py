"""Slicing a video into windows. A step is one sampled frame."""

import math

import numpy as np

from tva.datasets.manifest import Sample

MAX_ATTEMPTS = 200


class Timeline:
    """Converts between seconds and fractional steps, also at a variable frame rate. Both are clamped to the video."""

    def __init__(self, times: np.ndarray, duration: float) -> None:
        self.duration, self.times = duration, np.asarray(times, dtype=np.float64)
        self.steps = np.arange(len(times), dtype=np.float64)
        if (remaining := duration - self.times[-1]) > 0:
            interval = self.times[-1] - self.times[-2] if len(times) > 1 else 0
            self.steps = np.append(self.steps, self.steps[-1] + remaining / (interval or remaining))
            self.times = np.append(self.times, duration)

    def to_seconds(self, steps: np.ndarray) -> np.ndarray:
        return np.interp(steps, self.steps, self.times).clip(0, self.duration)

    def to_steps(self, seconds: np.ndarray) -> np.ndarray:
        return np.interp(seconds, self.times, self.steps)


def get_action_steps(sample: Sample, times: np.ndarray) -> np.ndarray:
    """A video's ground truth [count, 3] as start, end and class."""
    actions = np.array([(action.start, action.end, action.label) for action in sample.segments], float).reshape(-1, 3)
    actions[:, :2] = Timeline(times, sample.duration).to_steps(actions[:, :2])
    return actions[actions[:, 0] < actions[:, 1]]


def list_window_starts(step_count: int, window: int) -> list[int]:
    """Windows overlap by half, and the last ends with the video. As in OpenTAD, the last may occur twice."""
    hop = window // 2
    return [max(0, min(index * hop, step_count - window)) for index in range(max(1, step_count // hop))]


def select_visible_actions(actions: np.ndarray, start: int, end: int, min_visible: float) -> np.ndarray:
    """The actions of which at least the fraction `min_visible` lies in [start, end], clipped and relative to it."""
    clipped = actions[:, :2].clip(start, end) - start
    keep = (np.diff(clipped) >= min_visible * np.diff(actions[:, :2]))[:, 0]
    return np.column_stack([clipped, actions[:, 2]])[keep]


def sample_window(
    step_count: int, window: int, actions: np.ndarray, min_visible: float, rng: np.random.Generator
) -> tuple[slice, np.ndarray]:
    """A random slice, with an action if possible, and its actions. A short video is cropped by up to 10%."""
    length = (
        window if step_count > window else int(rng.integers(math.ceil(0.9 * step_count), step_count, endpoint=True))
    )
    for _ in range(MAX_ATTEMPTS):
        start = int(rng.integers(step_count - length, endpoint=True))
        visible = select_visible_actions(actions, start, start + length, min_visible)
        if len(visible) or not len(actions):
            break
    return slice(start, start + length), visible


def stack_windows(sequences: list[np.ndarray], window: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames or features as [batch, window, ...], padded by repeating the last step, and the mask of valid steps."""
    steps = np.arange(window)
    padded = np.stack([sequence[steps.clip(max=len(sequence) - 1)] for sequence in sequences])
    return padded, np.stack([steps < len(sequence) for sequence in sequences])
