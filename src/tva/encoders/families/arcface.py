"""ArcFace as InsightFace's arcface_torch saves it: the `backbone.pth` of an iresnet of any depth."""

from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tva.encoders.checkpoint import Checkpoint
from tva.encoders.face import TEMPLATE, FaceEncoder, Warp, build_sequential, fit_template

SIDE = 112
STAGE_COUNT = 4


class Block(nn.Module):
    """A stage's first block halves the resolution."""

    def __init__(self, in_channels: int, out_channels: int, is_first: bool) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.prelu = nn.PReLU(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 2 if is_first else 1, padding=1, bias=False)
        self.bn3 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if is_first:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, 2, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, hidden: Tensor) -> Tensor:
        residual = self.prelu(self.bn2(self.conv1(self.bn1(hidden))))
        return self.downsample(hidden) + self.bn3(self.conv2(residual))


def build_iresnet(checkpoint: Checkpoint) -> nn.Sequential:
    """Build the layers under their published names, with the checkpoint's depths and widths."""
    in_channels, width = len(checkpoint["prelu.weight"]), len(checkpoint["features.weight"])
    layers: dict[str, nn.Module] = {
        "conv1": nn.Conv2d(3, in_channels, 3, padding=1, bias=False),
        "bn1": nn.BatchNorm2d(in_channels),
        "prelu": nn.PReLU(in_channels),
    }
    for name in (f"layer{stage + 1}" for stage in range(STAGE_COUNT)):
        out_channels = len(checkpoint[f"{name}.0.conv1.weight"])
        depth = next(index for index in count() if f"{name}.{index}.conv1.weight" not in checkpoint.tensors)
        other_blocks = (Block(out_channels, out_channels, is_first=False) for _ in range(depth - 1))
        layers[name] = nn.Sequential(Block(in_channels, out_channels, is_first=True), *other_blocks)
        in_channels = out_channels
    return build_sequential(
        **layers,
        bn2=nn.BatchNorm2d(in_channels),
        flatten=nn.Flatten(),
        fc=nn.Linear(in_channels * (SIDE >> STAGE_COUNT) ** 2, width),
        features=nn.BatchNorm1d(width),
    )


def build(path: Path, size: int | None, device: torch.device) -> FaceEncoder:
    checkpoint = Checkpoint(path)
    with torch.device("meta"):
        network = build_iresnet(checkpoint)
    width = len(checkpoint["features.weight"])
    view = Warp(*fit_template(TEMPLATE + np.array([8, 0]), SIDE, SIDE))
    return FaceEncoder(view, checkpoint.load_module(network), width=width, size=size, mean=[127.5] * 3, std=127.5)
