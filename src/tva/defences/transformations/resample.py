"""Temporal resampling: subsample the frames at a lower rate, and interpolate linearly between them."""

import numpy as np

from tva.defences.transformation import Remix


class Resample(Remix):
    def draw(self, times: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        period = 1 / random.uniform(*self.settings.rates)
        kept = np.unique(((np.arange(-1, len(times) / period + 2) - random.random()) * period).round().astype(int))
        next_indices = np.searchsorted(kept, times, side="right")
        earlier, later = kept[next_indices - 1], kept[next_indices]
        fraction = (times - earlier) / (later - earlier)
        return np.hstack([earlier, later]), np.hstack([1 - fraction, fraction])


build = Resample
