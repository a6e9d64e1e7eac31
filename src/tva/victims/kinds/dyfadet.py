"""DyFADet (Yang et al., 2024): gated convolutions, and a head that mixes neighbouring levels of the pyramid."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.encoders.base import Encoder
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.granularity import GranularityBlock
from tva.victims.detection.head import Head
from tva.victims.detection.layers import Conv, Level, downsample_features
from tva.victims.detection.network import Network
from tva.victims.detection.victim import DetectorVictim, use_seed

TAU = 1.5


class DynamicBlock(GranularityBlock):
    epsilon = 1e-6

    def downsample_mask(self, mask: Tensor) -> Tensor:
        return downsample_features(mask)

    def convolve_local(self, normed: Tensor) -> Tensor:
        return super().convolve_local(normed).relu()


class Gate(Conv):
    """A convolution whose output is 0 for a negative response, and rises towards 1 for a positive one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, groups=outputs)
        # A gate whose output is 0 has no gradient, so the bias starts positive.
        self.bias = nn.Parameter(torch.ones(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return (((super().forward(features) - TAU).tanh() + math.tanh(TAU)) / (1 + math.tanh(TAU))).relu()


def _stack_neighbours(features: Tensor) -> Tensor:
    """[batch, time, channels, 3]: each channel at the step before, the step itself and the step after."""
    return functional.pad(features, (0, 0, 1, 1)).unfold(1, 3, 1)


class GatedConv(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = Gate(width, width)
        self.conv = nn.Linear(3 * width, width)
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        gated = _stack_neighbours(features.square()) * self.gate(features)[..., None]
        return mask * self.norm(self.conv(gated.flatten(2)))


class DynamicConv(nn.Module):
    """A convolution whose kernel is scaled, channel by channel, by the features around each step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = Gate(3 * width, 1)
        self.kernel_conv = Conv(3 * width, width)
        self.kernel_norm = nn.LayerNorm(width, eps=1e-6)
        self.conv = nn.Linear(3 * width, width)
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        neighbourhood = _stack_neighbours(features)
        flat = neighbourhood.flatten(2)
        kernel = self.kernel_norm(self.kernel_conv(flat)) * self.gate(flat)
        return mask * self.norm(self.conv((neighbourhood * kernel[..., None]).flatten(2)))


class DynamicLayer(nn.Module):
    """Fuses each level with the finer and the coarser one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_finer, self.from_coarser, self.fuse = GatedConv(width), GatedConv(width), DynamicConv(width)
        self.neighbour_weight, self.own_weight = nn.Parameter(torch.zeros(())), nn.Parameter(torch.ones(()))

    def forward(self, pyramid: list[Level]) -> list[Level]:
        fused = []
        for level, (features, mask) in enumerate(pyramid):
            neighbours = []
            if level > 0:
                neighbours.append(self.from_finer(*pyramid[level - 1])[:, ::2])
            if level + 1 < len(pyramid):
                neighbours.append(self.from_coarser(*pyramid[level + 1]).repeat_interleave(2, dim=1))
            mixed = self.neighbour_weight * sum(neighbours) + self.own_weight * features
            fused.append((self.fuse(mixed, mask).relu(), mask))
        return fused


class DyFADet(Network):
    def __init__(self, settings: ActionDetectorConfig, classes: int, width: int) -> None:
        super().__init__(settings, width, DynamicBlock, Head(settings, classes, layer=DynamicLayer))

    def prepare_inputs(self, features: Tensor, mask: Tensor) -> Level:
        return super().prepare_inputs(mask * features, mask)


def build(settings: ActionDetectorConfig, classes: int, width: int, encoder: Encoder | None) -> DetectorVictim:
    with use_seed(settings.seed):
        return DetectorVictim(settings, DyFADet(settings, classes, width))
