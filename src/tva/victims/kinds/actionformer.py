"""ActionFormer (Zhang, Wu and Li, 2022): a pyramid of transformer blocks with local attention."""

from functools import partial

from tva.encoders.base import Encoder
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.detection.head import Head
from tva.victims.detection.network import Network
from tva.victims.detection.transformer import TransformerBlock
from tva.victims.detection.victim import DetectorVictim, use_seed

ATTENTION_RADIUS = 9


class ActionFormer(Network):
    def __init__(self, settings: ActionDetectorConfig, classes: int, width: int) -> None:
        super().__init__(settings, width, partial(TransformerBlock, radius=ATTENTION_RADIUS), Head(settings, classes))

    def get_padding_length(self, length: int) -> int:
        """OpenTAD pads to three windows. One masked step at the coarsest level gives the same result."""
        return max(super().get_padding_length(length), 2 ** len(self.branch))


def build(settings: ActionDetectorConfig, classes: int, width: int, encoder: Encoder | None) -> DetectorVictim:
    with use_seed(settings.seed):
        return DetectorVictim(settings, ActionFormer(settings, classes, width))
