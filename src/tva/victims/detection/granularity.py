"""The trunk block of TriDet (scalable-granularity perception), of which DyFADet's is a variant."""

import torch
from torch import Tensor, nn

from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.layers import Conv, Level, Mlp, ResidualScale, downsample_features


class Affine(nn.Module):
    """A depthwise convolution of kernel 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.weight, features)


class GranularityBlock(nn.Module):
    """Mixes each step with the window's mean and with its neighbours. Means and group norms include the padding."""

    epsilon = 1e-5

    def __init__(self, settings: ActionDetectorConfig, stride: int) -> None:
        super().__init__()
        width = settings.width
        self.stride = stride
        self.mixer_norm = nn.LayerNorm(width, self.epsilon)
        self.instant, self.instant_gate, self.narrow, self.local_gate = (Affine(width) for _ in range(4))
        self.wide = Conv(width, width, 11, groups=width)
        self.mlp_norm = nn.GroupNorm(16, width, self.epsilon)
        self.mlp = Mlp(width, 3 * width // 2)
        self.mixer_scale, self.mlp_scale = (
            ResidualScale(width, settings.stochastic_depth) if stride == 2 else nn.Identity() for _ in range(2)
        )
        for parameter in self.wide.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, mask: Tensor) -> Level:
        if self.stride == 2:
            features, mask = downsample_features(features), self.downsample_mask(mask)
        normed = self.mixer_norm(features)
        instant = self.instant(normed) * self.instant_gate(normed.mean(1, keepdim=True)).relu()
        local = self.convolve_local(normed) * self.local_gate(normed)
        features = mask * features + self.mixer_scale(instant + local + normed)
        return features + self.mlp_scale(self.mlp(self.mlp_norm(features.mT).mT)), mask

    def downsample_mask(self, mask: Tensor) -> Tensor:
        return mask[:, ::2]

    def convolve_local(self, normed: Tensor) -> Tensor:
        return self.narrow(normed) + self.wide(normed)
