"""Feature statistics on pink noise. The images are generated, so the attack needs no data and can leak none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

IMAGE_COUNT = 32
# The amplitude spectrum of natural images falls at about this exponent, and luminance varies more than colour.
SPECTRAL_EXPONENT, LUMINANCE_STD, COLOUR_STD = 1.3, 50, 20
# This fraction of the median std is added, so that a nearly constant channel does not outweigh the others.
STD_FLOOR = 0.1
MAX_PAN_FRACTION = 1 / 32
"""The maximum displacement per frame of a moving reference clip, as a fraction of the frame size."""
# Features encode motion if panning multiplies the std of this fraction of the channels by more than this ratio.
MOTION_CHANNEL_FRACTION, MOTION_STD_RATIO = 0.1, 4


class Reference(NamedTuple):
    mean: Tensor
    """[tokens, width]"""
    std: Tensor
    """[width]"""

    @classmethod
    def from_features(cls, features: Sequence[Tensor]) -> Reference:
        """Compute the statistics from chunks of features [1, steps, tokens, width]."""
        mean, std = _compute_moments(features)
        return cls(mean, std + STD_FLOOR * std[std > 0].median() if std.any() else torch.ones_like(std))

    def standardise(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.std).to(features.dtype)


def encodes_motion(still_features: Sequence[Tensor], moving_features: Sequence[Tensor]) -> bool:
    """Return whether still clips underestimate the features' std, as they do for a model of frame differences."""
    (_, still_std), (_, moving_std) = _compute_moments(still_features), _compute_moments(moving_features)
    return bool((moving_std > MOTION_STD_RATIO * still_std).float().mean() > MOTION_CHANNEL_FRACTION)


def generate_reference_frames(size: int, step_frames: int, *, moving: bool) -> Tensor:
    """Return frames [IMAGE_COUNT * step_frames, size, size, 3]: each image for one time step, panned if `moving`."""
    images = generate_pink_noise(size)
    if not moving:
        return images.repeat_interleave(step_frames, dim=0)
    max_speed = max(1, round(MAX_PAN_FRACTION * size))
    velocities = np.random.default_rng(0).integers(-max_speed, max_speed + 1, (IMAGE_COUNT, 2))
    # The noise is periodic, so a circular shift adds no edge.
    return torch.stack(
        [
            image.roll((index * velocity).tolist(), (0, 1))
            for image, velocity in zip(images, velocities, strict=True)
            for index in range(step_frames)
        ]
    )


def generate_pink_noise(size: int) -> Tensor:
    """Return deterministic float images [IMAGE_COUNT, size, size, 3] with values from 0 to 255."""
    frequencies = np.hypot(*np.meshgrid(np.fft.rfftfreq(size), np.fft.fftfreq(size))).clip(1 / size)
    white_noise = np.random.default_rng(0).standard_normal((IMAGE_COUNT, 4, size, size), np.float32)
    planes = np.fft.irfft2(np.fft.rfft2(white_noise) / frequencies**SPECTRAL_EXPONENT, (size, size))
    planes /= planes.std((1, 2, 3), keepdims=True)
    images = 128 + LUMINANCE_STD * planes[:, :1] + COLOUR_STD * planes[:, 1:]
    return torch.from_numpy(images.clip(0, 255)).float().permute(0, 2, 3, 1)


def _compute_moments(features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(torch.cat(list(features), dim=1)[0].float(), dim=0)
    return mean, variance.mean(0).sqrt()
