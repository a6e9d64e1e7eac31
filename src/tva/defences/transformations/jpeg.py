"""JPEG compression of each frame."""

import io

import numpy as np
from PIL import Image

from tva.defences.transformation import Codec


class Jpeg(Codec):
    def round_trip(self, frames: np.ndarray) -> np.ndarray:
        return np.stack([self._compress_frame(frame) for frame in frames])

    def _compress_frame(self, frame: np.ndarray) -> np.ndarray:
        buffer = io.BytesIO()
        Image.fromarray(frame).save(buffer, "JPEG", quality=self.settings.quality)
        return np.asarray(Image.open(buffer))


build = Jpeg
