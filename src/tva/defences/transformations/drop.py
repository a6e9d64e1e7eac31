"""Frame dropping. The last kept frame is repeated, so that annotated times stay valid."""

import numpy as np

from tva.defences.transformation import Remix


class Drop(Remix):
    def draw(self, times: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float]:
        kept = random.random(times.shape) >= self.settings.share
        return np.maximum.accumulate(times * kept), 1


build = Drop
