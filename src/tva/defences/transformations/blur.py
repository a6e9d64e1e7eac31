"""Gaussian blur of each frame."""

import math

import torch
from torch import Tensor

from tva.compute.filters import apply_gaussian_blur
from tva.defences.transformation import Transformation


class Blur(Transformation):
    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        radius = math.ceil(3 * self.settings.sigma)
        offsets = torch.arange(-radius, radius + 1, device=pixels.device)
        return apply_gaussian_blur(pixels, offsets / self.settings.sigma, "replicate")


build = Blur
