"""One video's drift and scores over time."""

from typing import NamedTuple

import numpy as np


class Trace(NamedTuple):
    drifts: list[tuple[np.ndarray, np.ndarray]]
    """For each run of consecutive time steps, their times in seconds and distances from the previous step."""
    midpoints: np.ndarray
    """The time of each sequence's midpoint, in seconds."""
    scores: np.ndarray
    threshold: float
