"""SigLIP's vision tower, applied to each frame. Like the models built on it, it ignores the pooling head."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from tva.encoders.base import Encoder
from tva.encoders.patches import add_positions, project
from tva.encoders.pretrained import load_backbone


class Siglip(Encoder):
    crops = False

    def __init__(self, model: Any, *, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(width=model.config.hidden_size, size=size, patch=model.config.patch_size, mean=mean, std=std)
        self.embeddings, self.layers, self.norm = model.embeddings, model.encoder.layers, model.post_layernorm

    @property
    def blocks(self) -> nn.ModuleList:
        return self.layers

    def patches(self, frames: Tensor) -> Tensor:
        grid = project(frames, self.embeddings.patch_embedding)
        return add_positions(grid, self.embeddings.position_embedding.weight[None])

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        return self.blocks[index](hidden.flatten(0, 1), None).reshape(hidden.shape)

    def finish(self, hidden: Tensor) -> Tensor:
        return self.norm(hidden)


build = partial(load_backbone, Siglip)
