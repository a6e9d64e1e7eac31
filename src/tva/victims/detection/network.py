"""The detector network: an embedding, a feature pyramid of blocks, and a head."""

import math
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.head import Head, Points
from tva.victims.detection.layers import ConvUnit, build_sinusoid_table


class Network(nn.Module):
    """`block(settings, stride)` creates a block of the trunk."""

    def __init__(
        self,
        settings: ActionDetectorConfig,
        inputs: int,
        block: Callable[[ActionDetectorConfig, int], nn.Module],
        head: Head,
    ) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.embed = nn.ModuleList([ConvUnit(inputs, width), ConvUnit(width, width)])
        self.stem = nn.ModuleList(block(settings, 1) for _ in range(2))
        self.branch = nn.ModuleList(block(settings, 2) for _ in range(settings.levels - 1))
        self.neck = nn.ModuleList(nn.LayerNorm(width, eps=1e-6) for _ in range(settings.levels))
        self.head = head

    def forward(self, features: Tensor, valid: Tensor) -> Points:
        """`features` is [batch, time, inputs], and `valid` [batch, time] is false in the padding."""
        features, mask = self.prepare_inputs(features, valid[..., None].to(features.dtype))
        for unit in self.embed:
            features = unit(features, mask)
        if self.settings.positions:
            table = build_sinusoid_table(*features.shape[1:]) / math.sqrt(self.settings.width)
            features = features + mask * table.to(features)
        for block in self.stem:
            features, mask = block(features, mask)
        levels = [(features, mask)]
        for block in self.branch:
            levels.append(block(*levels[-1]))
        return self.head([(norm(features), mask) for norm, (features, mask) in zip(self.neck, levels, strict=True)])

    def prepare_inputs(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            features = functional.dropout1d(features.mT, self.settings.input_dropout).mT
            if self.settings.input_noise:
                features = features + features.new_empty(features.shape).normal_(std=self.settings.input_noise)
        padding = (0, 0, 0, self.get_padding_length(features.shape[1]))
        return functional.pad(features, padding), functional.pad(mask, padding)

    def get_padding_length(self, length: int) -> int:
        """The number of masked steps to append to a window of `length` steps."""
        return 0 if self.training else length * (self.settings.test_padding - 1)
