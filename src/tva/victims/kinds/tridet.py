"""TriDet (Shi et al., 2023): a convolutional pyramid, and boundaries as expectations over neighbouring steps."""

import torch
from torch import Tensor
from torch.nn import functional

from tva.encoders.base import Encoder
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.granularity import GranularityBlock
from tva.victims.detection.head import Head, Tower
from tva.victims.detection.layers import Level
from tva.victims.detection.network import Network
from tva.victims.detection.victim import DetectorVictim, use_seed

MAX_DISTANCE = 16
"""A boundary lies at most this many strides from its point."""


class TridentHead(Head):
    """Adds each class's start and end logits at neighbouring steps to a point's logits for those offsets."""

    quality_power = 0.2

    def __init__(self, settings: ActionDetectorConfig, classes: int) -> None:
        super().__init__(settings, classes, bin_count=MAX_DISTANCE + 1)
        self.starts, self.ends = (Tower(settings.width, classes).init_prior_bias() for _ in range(2))

    def predict_distances(self, pyramid: list[Level]) -> list[Tensor]:
        detached = [(features.detach(), mask) for features, mask in pyramid]
        levels = zip(super().predict_distances(pyramid), self.starts(detached), self.ends(detached), strict=True)
        return [_compute_expected_distances(*level) for level in levels]


def _compute_expected_distances(offset_logits: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    start_logits = functional.pad(starts, (0, 0, MAX_DISTANCE, 0)).unfold(1, MAX_DISTANCE + 1, 1)
    end_logits = functional.pad(ends, (0, 0, 0, MAX_DISTANCE)).unfold(1, MAX_DISTANCE + 1, 1)
    left, right = offset_logits.chunk(2, dim=3)
    bins = torch.arange(MAX_DISTANCE + 1).to(starts)
    return torch.stack([(start_logits + left).softmax(3) @ bins.flip(0), (end_logits + right).softmax(3) @ bins], dim=3)


def build(settings: ActionDetectorConfig, classes: int, width: int, encoder: Encoder | None) -> DetectorVictim:
    with use_seed(settings.seed):
        return DetectorVictim(settings, Network(settings, width, GranularityBlock, TridentHead(settings, classes)))
