"""DINOv2, applied to each frame."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from tva.encoders.base import Encoder
from tva.encoders.patches import add_positions, prepend_token, project
from tva.encoders.pretrained import load_backbone


class Dinov2(Encoder):
    class_token = True

    def __init__(self, model: Any, *, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(width=model.config.hidden_size, size=size, patch=model.config.patch_size, mean=mean, std=std)
        self.model = model

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layer

    def patches(self, frames: Tensor) -> Tensor:
        embeddings = self.model.embeddings
        table = embeddings.position_embeddings
        tokens = add_positions(project(frames, embeddings.patch_embeddings.projection), table[:, 1:])
        return prepend_token(embeddings.cls_token[0, 0] + table[0, 0], tokens)

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        return self.blocks[index](hidden.flatten(0, 1)).reshape(hidden.shape)

    def finish(self, hidden: Tensor) -> Tensor:
        return self.model.layernorm(hidden)


build = partial(load_backbone, Dinov2)
