"""Diverse inputs (Xie et al., 2019), with one random sample for all the frames of a clip."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tva.attacks.transform import Transform


class Placement(NamedTuple):
    size: tuple[int, int]
    padding: tuple[int, int, int, int]
    """Left, right, top and bottom."""


class DiverseInputs(Transform):
    def draw(self, copy: int) -> None:
        self.placements = [
            self._sample_placement(rng) if rng.random() < self.settings.probability else None for rng in self.randoms
        ]

    def pixels(self, pixels: Tensor, span: slice) -> Tensor:
        if not any(self.placements):
            return pixels
        pairs = zip(pixels, self.placements, strict=True)
        return torch.stack([_apply_placement(clip, placement) if placement else clip for clip, placement in pairs])

    def _sample_placement(self, rng: np.random.Generator) -> Placement:
        margins = [int(side * self.settings.enlarge) - side for side in (self.height, self.width)]
        fraction = rng.random()
        extra_rows, extra_columns = (int(fraction * margin) for margin in margins)
        row_padding, column_padding = margins[0] - extra_rows, margins[1] - extra_columns
        top, left = (int(rng.integers(padding + 1)) for padding in (row_padding, column_padding))
        size = self.height + extra_rows, self.width + extra_columns
        return Placement(size, (left, column_padding - left, top, row_padding - top))


def _apply_placement(clip: Tensor, placement: Placement) -> Tensor:
    enlarged = functional.interpolate(clip.permute(0, 3, 1, 2), placement.size, mode="bilinear")
    padded = functional.pad(enlarged, placement.padding)
    return functional.interpolate(padded, clip.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)


build = DiverseInputs
