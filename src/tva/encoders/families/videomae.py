"""VideoMAE as OpenTAD runs it: at any size, with the position table of its native size interpolated."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from tva.encoders.base import Encoder
from tva.encoders.patches import add_positions, project
from tva.encoders.pretrained import load_backbone

_OPENTAD_NAMES = {
    "patch_embed.": "embeddings.patch_embeddings.",
    "blocks.": "encoder.layer.",
    ".norm1.": ".layernorm_before.",
    ".norm2.": ".layernorm_after.",
    ".attn.q_bias": ".attention.attention.query.bias",
    ".attn.v_bias": ".attention.attention.value.bias",
    ".attn.proj.": ".attention.output.dense.",
    ".mlp.layers.0.0.": ".intermediate.dense.",
    ".mlp.layers.1.": ".output.dense.",
}


class VideoMAE(Encoder):
    positions: Tensor

    def __init__(self, model: Any, *, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        config = model.config
        super().__init__(width=config.hidden_size, size=size, patch=config.patch_size, mean=mean, std=std)
        self.model = model
        self.clip_frames, self.step_frames = config.num_frames, config.tubelet_size
        table = model.embeddings.position_embeddings.view(self.count_steps(self.clip_frames), -1, self.width)
        self.register_buffer("positions", table.float(), persistent=False)
        # The weights were trained with this epsilon; transformers' default is 1e-12.
        for module in model.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps = 1e-6

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layer

    def patches(self, frames: Tensor) -> Tensor:
        clips = frames.reshape(-1, self.clip_frames, *frames.shape[2:])
        tokens = add_positions(project(clips, self.model.embeddings.patch_embeddings.projection), self.positions)
        return tokens.reshape(len(frames), -1, *tokens.shape[2:])

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        clips = hidden.reshape(-1, self.count_steps(self.clip_frames) * hidden.shape[2], self.width)
        return self.blocks[index](clips).reshape(hidden.shape)

    def finish(self, hidden: Tensor) -> Tensor:
        return hidden if self.model.layernorm is None else self.model.layernorm(hidden)


def convert_opentad_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename OpenTAD's backbone weights to those of `VideoMAEModel`, without the position table and unused norm."""
    renamed = {}
    for key, value in state.items():
        if key == "pos_embed" or key.startswith("fc_norm."):
            continue
        for old, new in _OPENTAD_NAMES.items():
            key = key.replace(old, new)
        if key.endswith(".attn.qkv.weight"):
            for name, rows in zip(("query", "key", "value"), value.chunk(3), strict=True):
                renamed[key.replace("attn.qkv", f"attention.attention.{name}")] = rows
        else:
            renamed[key] = value
    return renamed


build = partial(load_backbone, VideoMAE)
