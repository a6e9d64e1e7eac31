"""Perceptual quality metrics. Videos are uint8 [frames, height, width, 3], and are read one frame at a time."""

import math

import numpy as np
from skimage import metrics

from tva.errors import TvaError

PEAK = 255
SSIM_FRAMES = 16
SSIM_WINDOW = 7


def compute_psnr(clean: np.ndarray, adversarial: np.ndarray) -> float:
    """Return the PSNR in decibels, from the squared error of the whole video; infinite if nothing changed."""
    _validate_videos(clean, adversarial)
    error = np.mean([metrics.mean_squared_error(*pair) for pair in zip(clean, adversarial, strict=True)])
    return 10 * math.log10(PEAK**2 / error) if error else math.inf


def compute_ssim(clean: np.ndarray, adversarial: np.ndarray) -> float:
    """Return the mean SSIM over at most 16 evenly spaced frames."""
    _validate_videos(clean, adversarial)
    if min(clean.shape[1:3]) < SSIM_WINDOW:
        raise TvaError(f"SSIM needs frames of at least {SSIM_WINDOW} pixels per side; got {clean.shape[1:3]}")
    indices = np.linspace(0, len(clean) - 1, min(len(clean), SSIM_FRAMES)).round().astype(int)
    options = {"win_size": SSIM_WINDOW, "data_range": PEAK, "channel_axis": 2}
    scores = [metrics.structural_similarity(clean[index], adversarial[index], **options) for index in indices]
    return float(np.mean(scores))


def _validate_videos(clean: np.ndarray, adversarial: np.ndarray) -> None:
    same_format = clean.shape == adversarial.shape and clean.dtype == adversarial.dtype == np.uint8
    if not (same_format and clean.ndim == 4 and clean.size):
        raise TvaError(
            "expected two uint8 videos of one shape [frames, height, width, 3]; "
            f"got clean: {clean.dtype} {clean.shape}, adversarial: {adversarial.dtype} {adversarial.shape}"
        )
