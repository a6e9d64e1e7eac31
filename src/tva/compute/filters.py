"""Differentiable filters on frames."""

from torch import Tensor
from torch.nn import functional


def apply_gaussian_blur(frames: Tensor, deviations: Tensor, padding: str) -> Tensor:
    """Blur [..., height, width, 3] with a Gaussian kernel.

    `deviations` are the offsets of an odd number of taps, in standard deviations. `padding` is a mode of `pad`.
    """
    taps = deviations.square().div(-2).softmax(0)
    # A Gaussian is separable, and a depthwise convolution is fastest with every plane as a channel.
    pixels = frames.movedim((-3, -2), (0, 1))
    planes = functional.pad(pixels.flatten(2)[None].permute(0, 3, 1, 2), [len(taps) // 2] * 4, padding)
    row_kernel = taps.repeat(planes.shape[1], 1, 1, 1)
    for kernel in (row_kernel, row_kernel.mT):
        planes = functional.conv2d(planes, kernel, groups=len(row_kernel))
    return planes[0].permute(1, 2, 0).reshape(pixels.shape).movedim((0, 1), (-3, -2))
