"""The base of face models: one embedding per frame, from a model-specific crop of the face that `tva.faces` aligned."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tva.encoders.base import Encoder
from tva.errors import TvaError
from tva.study.faces import FACE_SIZE

SIZE = FACE_SIZE
PATCH = 16
"""These networks have no patches: this value only serves to estimate the frames per pass."""

# The eyes, the nose's tip and the mouth's corners of dlib's mean face, which spans the centre 100 pixels.
MEAN_FACE = 50 + 100 * np.array([(0.227, 0.221), (0.753, 0.221), (0.490, 0.516), (0.254, 0.780), (0.726, 0.780)])
# The same points in SphereFace's 96 x 112 image. InsightFace's is 8 pixels wider on each side.
TEMPLATE = np.array(
    [(30.2946, 51.6963), (65.5318, 51.5014), (48.0252, 71.7366), (33.5493, 92.3655), (62.7299, 92.2041)]
)


@dataclass(frozen=True)
class Axis:
    """A model's `count` rows or columns: the first is at `start` in the aligned face, and they are `step` apart."""

    count: int
    start: float
    step: float = 1.0

    def get_interpolation_matrix(self) -> Tensor:
        """Return a linear interpolation matrix [count, SIZE], whose GPU gradient, unlike `grid_sample`'s, repeats."""
        positions = (self.start + self.step * torch.arange(self.count)).clamp(0, SIZE - 1)
        return (1 - (positions[:, None] - torch.arange(SIZE)).abs()).clamp(min=0)


def fit_template(template: np.ndarray, height: int, width: int) -> tuple[Axis, Axis]:
    """Return the rows and columns that best align the mean face with `template`. Both are upright: no rotation."""
    source, target = MEAN_FACE - MEAN_FACE.mean(0), template - template.mean(0)
    step = float((source * source).sum() / (source * target).sum())
    left, top = (MEAN_FACE.mean(0) - step * template.mean(0)).tolist()
    return Axis(height, top, step), Axis(width, left, step)


class Warp(nn.Module):
    rows: Tensor
    columns: Tensor

    def __init__(self, rows: Axis, columns: Axis) -> None:
        super().__init__()
        self.register_buffer("rows", rows.get_interpolation_matrix(), persistent=False)
        self.register_buffer("columns", columns.get_interpolation_matrix().T, persistent=False)

    def forward(self, faces: Tensor) -> Tensor:
        return self.rows @ faces @ self.columns


class FaceEncoder(Encoder):
    """`view` turns normalised faces [n, 3, 200, 200] into the input of `network`, which is the only block."""

    most_frames = 64
    contiguous_frames = False

    def __init__(
        self, view: nn.Module, network: nn.Module, *, width: int, size: int | None, mean: Sequence[float], std: float
    ) -> None:
        """`mean` and `std` are on the 0-255 scale."""
        if size not in (None, SIZE):
            raise TvaError(f"a face model takes aligned faces of {SIZE} pixels: remove `size`; got {size=}")
        super().__init__(width=width, size=SIZE, patch=PATCH, mean=[value / 255 for value in mean], std=[std / 255] * 3)
        self.view, self.networks = view, nn.ModuleList([network])

    @property
    def blocks(self) -> nn.ModuleList:
        return self.networks

    def patches(self, frames: Tensor) -> Tensor:
        return self.view(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        return self.networks[index](hidden.flatten(0, 1)).unflatten(0, (*hidden.shape[:2], 1))


def build_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
