"""The trunk block of ActionFormer and AdaTAD."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.layers import Conv, Level, Mlp, ResidualScale, downsample_features, zero_biases

HEAD_COUNT = 4


class AttentionProjection(nn.Module):
    """Computes the queries, the keys or the values, as [batch, heads, time, channels]."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.conv = Conv(width, width, stride=stride, groups=width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.linear = nn.Linear(width, width)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.linear(self.norm(mask * self.conv(features))).unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2)


class TransformerBlock(nn.Module):
    """A step attends to those at most `radius` steps away, or by default to all."""

    def __init__(self, settings: ActionDetectorConfig, stride: int, radius: int | None = None) -> None:
        super().__init__()
        width = settings.width
        self.stride, self.radius = stride, radius
        self.mixer_norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (AttentionProjection(width, stride) for _ in range(3))
        self.output = nn.Linear(width, width)
        self.mixer_scale = ResidualScale(width, settings.stochastic_depth)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width)
        self.mlp_scale = ResidualScale(width, settings.stochastic_depth)
        zero_biases(self)

    def forward(self, features: Tensor, mask: Tensor) -> Level:
        mask = mask[:, :: self.stride]
        attended = self._apply_attention(self.mixer_norm(features), mask)
        shortcut = downsample_features(features) if self.stride == 2 else features
        features = mask * (shortcut + self.mixer_scale(attended))
        return features + mask * self.mlp_scale(self.mlp(self.mlp_norm(features))), mask

    def _apply_attention(self, features: Tensor, mask: Tensor) -> Tensor:
        visible = mask.mT.bool()
        if self.radius is not None:
            steps = torch.arange(mask.shape[1], device=mask.device)
            # A padded step may have no valid step within the radius. It attends to all, as its output is masked.
            visible = visible & (((steps[:, None] - steps).abs() <= self.radius) | ~mask.bool())
        query, key, value = (projection(features, mask) for projection in (self.query, self.key, self.value))
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=visible[:, None])
        return self.output(mixed.transpose(1, 2).flatten(2))
