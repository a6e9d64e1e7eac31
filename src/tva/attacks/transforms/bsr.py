"""Block shuffle and rotation (Wang et al., 2024), as one warp for all the frames of a clip."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tva.attacks.transform import Transform

# A coordinate far enough outside the frame for `grid_sample` to return zero.
OUT_OF_FRAME = -2 - 2j


class BlockShuffleRotation(Transform):
    def draw(self, copy: int) -> None:
        sources = np.stack([self._sample_coordinates(rng) for rng in self.randoms])
        grid = np.stack([(2 * sources.real + 1) / self.width, (2 * sources.imag + 1) / self.height], axis=-1) - 1
        self.grid = torch.from_numpy(grid).float().to(self.encoder.device, non_blocking=True)

    def pixels(self, pixels: Tensor, span: slice) -> Tensor:
        planes = pixels.permute(0, 1, 4, 2, 3).flatten(1, 2)
        warped = functional.grid_sample(planes, self.grid, align_corners=False)
        return warped.unflatten(1, (-1, 3)).permute(0, 1, 3, 4, 2)

    def _sample_coordinates(self, rng: np.random.Generator) -> np.ndarray:
        """Sample each pixel's source coordinate, as x + iy: shuffle the strips, then the blocks within each strip."""
        coordinates = np.arange(self.width) + 1j * np.arange(self.height)[:, None]
        axis = int(rng.integers(2))
        strips = []
        for strip in self._shuffle_blocks(coordinates, axis, rng):
            blocks = [self._rotate_block(block, rng) for block in self._shuffle_blocks(strip, 1 - axis, rng)]
            strips.append(np.concatenate(blocks, 1 - axis))
        return np.concatenate(strips, axis)

    def _shuffle_blocks(self, coordinates: np.ndarray, axis: int, rng: np.random.Generator) -> list[np.ndarray]:
        cuts = 1 + rng.permutation(coordinates.shape[axis] - 1)[: self.settings.blocks - 1]
        blocks = np.split(coordinates, np.sort(cuts), axis)
        return [blocks[index] for index in rng.permutation(len(blocks))]

    def _rotate_block(self, block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        centre = (block[0, 0] + block[-1, -1]) / 2
        offsets = (block - centre) * np.exp(1j * np.deg2rad(self.settings.degrees * rng.uniform(-1, 1)))
        inside = (abs(offsets.real) <= block.shape[1] / 2) & (abs(offsets.imag) <= block.shape[0] / 2)
        return np.where(inside, centre + offsets, OUT_OF_FRAME)


build = BlockShuffleRotation
