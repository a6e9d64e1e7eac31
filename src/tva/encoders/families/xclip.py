"""X-CLIP's vision tower: CLIP whose frames exchange a message token in every block."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from tva.encoders.base import Encoder
from tva.encoders.patches import add_positions, prepend_token, project
from tva.encoders.pretrained import load_backbone


class XClip(Encoder):
    class_token = True

    def __init__(self, model: Any, *, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(width=model.config.hidden_size, size=size, patch=model.config.patch_size, mean=mean, std=std)
        self.model = model
        self.clip_frames = model.config.num_frames

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layers

    def patches(self, frames: Tensor) -> Tensor:
        embeddings = self.model.embeddings
        table = embeddings.position_embedding.weight
        tokens = add_positions(project(frames, embeddings.patch_embedding), table[None, 1:])
        return self.model.pre_layernorm(prepend_token(embeddings.class_embedding + table[0], tokens))

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        return self.blocks[index](hidden.flatten(0, 1), None).reshape(hidden.shape)

    def finish(self, hidden: Tensor) -> Tensor:
        return self.model.post_layernorm(hidden)


build = partial(load_backbone, XClip)
