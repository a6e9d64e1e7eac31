"""Layers over features [batch, time, channels] and their mask [batch, time, 1], which is 1 at valid steps.

Masks are applied exactly where OpenTAD applies them: padding leaks into valid steps, and its weights expect that.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

type Level = tuple[Tensor, Tensor]
"""Features and their mask."""


class Conv(nn.Conv1d):
    """A convolution along time, padded with zeros."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, groups: int = 1, bias: bool = True
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2, groups=groups, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        # Viewed as a channels-last image of one row, neither the input nor the output needs a copy.
        image, kernel = features.unsqueeze(1).permute(0, 3, 1, 2), self.weight.unsqueeze(2)
        stride, padding = (1, *self.stride), (0, self.kernel_size[0] // 2)
        return functional.conv2d(image, kernel, self.bias, stride, padding, groups=self.groups).squeeze(2).mT


class ConvUnit(nn.Module):
    """Convolution, norm and ReLU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, bias=False)
        self.norm = nn.LayerNorm(outputs, eps=1e-6)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return mask * self.norm(mask * self.conv(features)).relu()


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.down(functional.gelu(self.up(features)))


class ResidualScale(nn.Module):
    """Per-channel scale of a residual branch, with stochastic depth at `drop_rate` per window."""

    def __init__(self, width: int, drop_rate: float) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), 1e-4))
        self.drop_rate = drop_rate

    def forward(self, branch: Tensor) -> Tensor:
        keep_mask = functional.dropout(branch.new_ones(len(branch), 1, 1), self.drop_rate, self.training)
        return branch * (self.scale * keep_mask)


def downsample_features(features: Tensor) -> Tensor:
    return functional.max_pool1d(features.mT, kernel_size=3, stride=2, padding=1).mT


def zero_biases(module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)


def build_sinusoid_table(length: int, width: int) -> Tensor:
    frequencies = 10000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.outer(torch.arange(length, dtype=torch.float64), frequencies)
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1).float()


def interpolate_to_frames(embeddings: Tensor, frame_count: int) -> Tensor:
    """Interpolate a backbone's embeddings [batch, steps, width], of one or more frames per step, to one per frame."""
    step_count = embeddings.shape[1]
    if step_count == frame_count:
        return embeddings
    step_frames = -(-frame_count // step_count)
    return functional.interpolate(embeddings.mT, step_count * step_frames, mode="linear").mT[:, :frame_count]
