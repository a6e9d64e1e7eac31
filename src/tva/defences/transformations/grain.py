"""Gaussian noise, sampled independently for each frame."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tva.defences.transformation import Transformation


class Grain(Transformation):
    def __init__(self, settings: Any, frames: int, random: np.random.Generator) -> None:
        super().__init__(settings, frames, random)
        self.seeds = random.integers(2**63, size=frames)

    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        noise = [np.random.default_rng(seed).standard_normal(pixels.shape[1:], np.float32) for seed in self.seeds[span]]
        return (pixels + self.settings.sigma * torch.from_numpy(np.stack(noise)).to(pixels.device)).clamp(0, 255)


build = Grain
