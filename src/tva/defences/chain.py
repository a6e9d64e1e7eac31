"""Apply a defence's transformations in sequence."""

import numpy as np
import torch
from torch import Tensor

from tva import plugins
from tva.compute.spans import get_stage_spans, split_spans
from tva.defences.transformation import Transformation, quantise_pixels
from tva.study.defence import TRANSFORMATIONS, Defence

SPAN_FRAMES = 64


class Chain(Transformation):
    def __init__(self, settings: Defence, frames: int, random: np.random.Generator) -> None:
        super().__init__(settings, frames, random)
        self.stages = [plugins.load_plugin(TRANSFORMATIONS, config.kind)(config, frames, random) for config in settings]

    def sources(self, span: slice) -> slice:
        return get_stage_spans(self.stages, span)[0]

    def __call__(self, pixels: Tensor, span: slice) -> Tensor:
        for stage, output_span in zip(self.stages, get_stage_spans(self.stages, span)[1:], strict=True):
            pixels = stage(pixels, output_span)
        return pixels


def apply_defence(frames: np.ndarray, defence: Defence, seed: int) -> np.ndarray:
    """Apply one random sample of `defence` to uint8 frames [frames, height, width, 3]."""
    chain, defended = Chain(defence, len(frames), np.random.default_rng(seed)), np.empty(frames.shape, np.uint8)
    for span in split_spans(len(frames), SPAN_FRAMES):
        defended[span] = quantise_pixels(chain(torch.from_numpy(frames[chain.sources(span)].astype(np.float32)), span))
    return defended
