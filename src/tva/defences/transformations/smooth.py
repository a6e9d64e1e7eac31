"""Temporal smoothing: a moving average."""

import numpy as np

from tva.defences.transformation import Remix


class Smooth(Remix):
    def draw(self, times: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float]:
        offsets = np.arange(-self.settings.frames, self.settings.frames + 1)
        return times + offsets, 1 / len(offsets)


build = Smooth
