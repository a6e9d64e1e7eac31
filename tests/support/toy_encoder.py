"""A custom encoder, written as a user would write it. It does not import transformers, so jobs start faster."""

import torch
from torch import nn

from tva.encoders.base import Encoder
from tva.encoders.patches import project


class Toy(Encoder):
    def __init__(self, size):
        super().__init__(width=16, size=size or 32, patch=8, mean=[0.5] * 3, std=[0.5] * 3)
        torch.manual_seed(0)
        self.projection = nn.Conv2d(3, 16, 8, 8)
        self.layers = nn.ModuleList([nn.Sequential(nn.Linear(16, 16), nn.GELU())])

    @property
    def blocks(self):
        return self.layers

    def patches(self, frames):
        return project(frames, self.projection).flatten(2, 3)

    def run_block(self, index, hidden):
        return hidden + self.layers[index](hidden)
