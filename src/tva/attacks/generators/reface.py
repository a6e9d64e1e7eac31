"""A network in the style of ReFace (Hussain et al., 2022): one forward pass turns a frame into its perturbation."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.errors import TvaError
from tva.storage.tensors import read_tensors
from tva.study.generators import ReFace

LEVEL_COUNT = 3
GROUP_COUNT = 4
# Channels of a learnt position map. Aligned faces have a common layout, and convolutions are translation invariant.
POSITION_CHANNELS = 8


def _build_layer(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1)
    return nn.Sequential(convolution, nn.GroupNorm(GROUP_COUNT, out_channels), nn.SiLU())


class Network(nn.Module):
    """A small U-Net that maps frames [frames, height, width, 3] to perturbations [frames, 3, size, size] in [-1, 1]."""

    def __init__(self, settings: ReFace) -> None:
        super().__init__()
        self.size = settings.size
        widths = [settings.width * 2**level for level in range(LEVEL_COUNT + 1)]
        self.places = nn.Parameter(torch.randn(POSITION_CHANNELS, self.size, self.size))
        self.first = _build_layer(3 + POSITION_CHANNELS, widths[0])
        self.down = nn.ModuleList(_build_layer(narrow, wide, stride=2) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(_build_layer(wide, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.last = nn.Conv2d(widths[0], 3, 3, padding=1)
        self.pattern = nn.Parameter(torch.zeros(3, self.size, self.size))

    def forward(self, pixels: Tensor) -> Tensor:
        frames = functional.interpolate(pixels.permute(0, 3, 1, 2) / 64 - 2, self.size, mode="bilinear", antialias=True)
        hidden, skipped = self.first(torch.cat([frames, self.places.expand(len(frames), -1, -1, -1)], dim=1)), []
        for layer in self.down:
            skipped.append(hidden)
            hidden = layer(hidden)
        for layer, skip in zip(self.up, reversed(skipped), strict=True):
            hidden = skip + functional.interpolate(layer(hidden), skip.shape[2:], mode="bilinear")
        return (self.last(hidden) + self.pattern).tanh()


def build(settings: ReFace, paths: Mapping[str, Path], epsilon: int) -> Callable[[Tensor, int], Tensor]:
    if "model" not in paths:
        raise TvaError("a study trains `reface`: give its generator.safetensors as `generator: {kind: reface, model}`")
    network = Network(settings).eval().requires_grad_(False)
    network.load_state_dict(read_tensors(paths["model"], network.state_dict(), "a `reface` network"))
    return lambda pixels, seed: epsilon * network.to(pixels.device)(pixels)
