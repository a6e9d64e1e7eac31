"""Temporal jitter."""

import numpy as np

from tva.defences.transformation import Remix


class Jitter(Remix):
    def draw(self, times: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float]:
        return times + random.integers(-self.settings.frames, self.settings.frames + 1, times.shape), 1


build = Jitter
