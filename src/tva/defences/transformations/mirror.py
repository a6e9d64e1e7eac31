"""Horizontal flip."""

from torch import Tensor

from tva.defences.transformation import Transformation


class Mirror(Transformation):
    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        return pixels.flip(2)


build = Mirror
