import math

import numpy as np
import pytest

from tva.errors import TvaError
from tva.metrics.quality import compute_psnr, compute_ssim


def make_uniform_video(level, frames=4, size=8):
    return np.full((frames, size, size, 3), level, np.uint8)


def test_psnr_pools_the_error_of_all_frames():
    clean, adversarial = make_uniform_video(100), make_uniform_video(100)
    assert compute_psnr(clean, adversarial) == math.inf
    adversarial[0] -= 20
    assert compute_psnr(clean, adversarial) == pytest.approx(20 * math.log10(255 / 10))


def test_ssim_of_uniform_frames_is_their_luminance_term():
    luminance = (2 * 10 * 18 + 2.55**2) / (10**2 + 18**2 + 2.55**2)
    assert compute_ssim(make_uniform_video(10), make_uniform_video(18)) == pytest.approx(luminance)


def test_ssim_reads_sixteen_frames_from_first_to_last():
    clean, adversarial = make_uniform_video(10, frames=31), make_uniform_video(10, frames=31)
    adversarial[1::2] = adversarial[-1] = 18
    assert compute_ssim(clean, adversarial) == pytest.approx(
        (15 + compute_ssim(make_uniform_video(10), make_uniform_video(18))) / 16
    )


@pytest.mark.parametrize("metric", [compute_psnr, compute_ssim])
@pytest.mark.parametrize("other", [make_uniform_video(1, frames=3), make_uniform_video(1) / 255])
def test_mismatched_videos_are_rejected(metric, other):
    with pytest.raises(TvaError, match="uint8 videos of one shape"):
        metric(make_uniform_video(1), other)
