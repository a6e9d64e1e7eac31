"""The detection head, whose weights are shared by all levels of the pyramid."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.layers import Conv, ConvUnit, Level

type LayerFactory = Callable[[int], nn.Module]

PRIOR = 0.01
"""The initial score of every class, so that the background does not dominate the loss early in training."""


class Points(NamedTuple):
    """A detector's outputs at each point of its pyramid, ordered by level, then time. Lengths are in window steps."""

    logits: Tensor
    """[batch, points, classes]"""
    segments: Tensor
    """[batch, points, 1 or classes, 2]: start and end, shared by all classes or one for each."""
    valid: Tensor
    """[batch, points]: false in the padding."""
    positions: Tensor
    """[points]"""
    strides: Tensor
    """[points]"""


class PyramidConvUnit(ConvUnit):
    """One `ConvUnit`, applied to each level independently."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)

    def forward(self, pyramid: list[Level]) -> list[Level]:  # type: ignore[override]
        return [(ConvUnit.forward(self, features, mask), mask) for features, mask in pyramid]


class Tower(nn.Module):
    """Two layers over the pyramid, then a convolution that gives `outputs` values at each point of each level."""

    def __init__(self, width: int, outputs: int, layer: LayerFactory = PyramidConvUnit) -> None:
        super().__init__()
        self.layers = nn.Sequential(layer(width), layer(width))
        self.output = Conv(width, outputs)

    def forward(self, pyramid: list[Level]) -> list[Tensor]:
        return [self.output(features) for features, _ in self.layers(pyramid)]

    def init_prior_bias(self) -> Tower:
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias, math.log(PRIOR / (1 - PRIOR)))
        return self


class Head(nn.Module):
    quality_power = 0.0
    """Training weights a positive's class loss by its segment's GIoU to this power."""

    def __init__(
        self, settings: ActionDetectorConfig, classes: int, *, layer: LayerFactory = PyramidConvUnit, bin_count: int = 1
    ) -> None:
        super().__init__()
        self.classifier = Tower(settings.width, classes, layer).init_prior_bias()
        self.regressor = Tower(settings.width, 2 * bin_count, layer)
        self.scales = nn.ParameterList(torch.ones(()) for _ in range(settings.levels))

    def forward(self, pyramid: list[Level]) -> Points:
        masks = [mask[..., 0] for _, mask in pyramid]
        strides = torch.cat([torch.full_like(mask[0], 2**level) for level, mask in enumerate(masks)])
        positions = strides * torch.cat([torch.arange(mask.shape[1], device=mask.device) for mask in masks])
        left, right = torch.cat(self.predict_distances(pyramid), dim=1).mul(strides[:, None, None]).unbind(3)
        segments = torch.stack([positions[:, None] - left, positions[:, None] + right], dim=3)
        logits = torch.cat(self.classifier(pyramid), dim=1)
        return Points(logits, segments, torch.cat(masks, dim=1).bool(), positions, strides)

    def predict_distances(self, pyramid: list[Level]) -> list[Tensor]:
        """For each level, [batch, time, 1 or classes, 2]: from a point to the start and to the end, in strides."""
        regressed = zip(self.scales, self.regressor(pyramid), strict=True)
        return [(scale * values).relu().unsqueeze(2) for scale, values in regressed]
