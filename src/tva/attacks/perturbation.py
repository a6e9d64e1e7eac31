"""A batch of clips and their perturbation, which always stays within the L-infinity ball and the pixel range."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tva.compute.spans import split_spans

type Clips = Sequence[np.ndarray] | np.ndarray


class Perturbation:
    """Stores three bytes per pixel value and processes one span of frames at a time, so that long videos fit."""

    def __init__(self, clips: Clips, epsilon: int, span_frames: int, device: torch.device) -> None:
        self.epsilon = epsilon
        self.clean = torch.from_numpy(np.ascontiguousarray(clips)).to(device)
        # float16 represents every 8-bit integer exactly, and has a resolution of 1/128 or better below 16.
        self.delta = torch.zeros_like(self.clean, dtype=torch.float16)
        self.spans = split_spans(self.clean.shape[1], span_frames)

    def randomise_delta(self, seeds: Sequence[int], *, signs: bool) -> None:
        """Initialise with uniform noise in [-epsilon, epsilon], or with random signs times `epsilon` if `signs`."""
        rngs = [np.random.default_rng(seed) for seed in seeds]
        for span in self.spans:
            uniform = np.empty(self.clean[:, span].shape, np.float32)
            for rng, clip in zip(rngs, uniform, strict=True):
                rng.random(dtype=np.float32, out=clip)
            noise = torch.from_numpy(uniform).to(self.clean.device)
            self.add_step(span, (noise.ge_(0.5) if signs else noise).sub_(0.5), 2 * self.epsilon)

    def constrain_gradient(self, gradient: Tensor) -> Tensor:
        """Return the gradient with respect to the free parameters; by default, every pixel is free."""
        return gradient

    def add_step(self, span: slice, direction: Tensor, step_size: float) -> None:
        delta = self.delta[:, span].add_(direction.half(), alpha=step_size).clamp_(-self.epsilon, self.epsilon)
        lower_bound = self.clean[:, span].half().neg_()
        delta.clamp_(min=lower_bound).clamp_(max=lower_bound.add_(255))

    def get_pixels(self, span: slice) -> Tensor:
        return self.clean[:, span].float().add_(self.delta[:, span].float())

    def round_to_uint8(self) -> np.ndarray:
        result = np.empty(self.clean.shape, np.uint8)
        for span in self.spans:
            result[:, span] = self.get_pixels(span).round_().byte().cpu().numpy()
        return result


def resize_delta(delta: Tensor, pixels: Tensor) -> Tensor:
    """Resize `delta` [frames or 1, 3, height, width] to the resolution and channels-last layout of `pixels`."""
    return functional.interpolate(delta, pixels.shape[-3:-1], mode="bilinear").permute(0, 2, 3, 1)
