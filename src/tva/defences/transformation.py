"""Base classes of input transformations. The defender and the adaptive attack share one implementation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class Transformation:
    """One random sample for a video of `frames` frames. Frames arrive in spans, so `__init__` does all sampling."""

    def __init__(self, settings: Any, frames: int, random: np.random.Generator) -> None:
        self.settings, self.frames = settings, frames

    def sources(self, span: slice) -> slice:
        """Return the range of input frames on which the output frames `span` depend."""
        return span

    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        """Map the frames `sources(span)` to the frames `span`. Both are float [T, H, W, 3], from 0 to 255."""
        raise NotImplementedError


class Remix(Transformation):
    """Computes each output frame as a weighted sum of input frames, which `draw` selects."""

    def __init__(self, settings: Any, frames: int, random: np.random.Generator) -> None:
        super().__init__(settings, frames, random)
        indices, weights = self.draw(np.arange(frames)[:, None], random)
        self.indices = indices.clip(0, frames - 1)
        self.weights = np.broadcast_to(weights, indices.shape).astype(np.float32)

    def draw(self, times: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray | float]:
        """Map the output frame indices `times` [T, 1] to input frame indices [T, terms] and their weights."""
        raise NotImplementedError

    def sources(self, span: slice) -> slice:
        return slice(int(self.indices[span].min()), int(self.indices[span].max()) + 1)

    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        indices = self.indices[span] - self.sources(span).start
        matrix = np.zeros((len(indices), len(pixels)), np.float32)
        np.add.at(matrix, (np.arange(len(indices))[:, None], indices), self.weights[span])
        return torch.tensordot(torch.from_numpy(matrix).to(pixels.device), pixels, dims=1)


class Codec(Transformation):
    """Runs outside torch, so its backward pass is the identity (a straight-through estimator)."""

    def round_trip(self, frames: np.ndarray) -> np.ndarray:
        """Encode uint8 frames and decode them."""
        raise NotImplementedError

    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        decoded = torch.from_numpy(self.round_trip(quantise_pixels(pixels))).to(pixels)
        offset = self.sources(span).start
        return (decoded + (pixels - pixels.detach()))[span.start - offset : span.stop - offset]


def quantise_pixels(pixels: Tensor) -> np.ndarray:
    return pixels.detach().round().clamp_(0, 255).byte().cpu().numpy()
