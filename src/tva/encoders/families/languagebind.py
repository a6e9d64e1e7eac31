"""LanguageBind's video tower as used by Video-LLaVA: CLIP with attention over time, without its last block."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import CLIPVisionConfig, CLIPVisionModel
from transformers.models.clip.modeling_clip import CLIPAttention, CLIPEncoderLayer

from tva.encoders.base import CLIP_MEAN, CLIP_STD, Encoder
from tva.encoders.checkpoint import Checkpoint
from tva.encoders.hub import read_config
from tva.encoders.patches import add_positions, prepend_token, project

_SETTINGS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "image_size",
    "patch_size",
    "hidden_act",
    "layer_norm_eps",
    "num_frames",
)


class TemporalBlock(CLIPEncoderLayer):
    """Each token first attends to the same position in the clip's other frames."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.temporal_embedding = nn.Parameter(torch.empty(1, config.num_frames, config.hidden_size))
        self.temporal_layer_norm1 = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.temporal_attn = CLIPAttention(config)

    def forward(self, clips: Tensor) -> Tensor:  # type: ignore[override]
        """Input and output are [clips, frames, tokens, width]."""
        tracks = clips.transpose(1, 2).flatten(0, 1) + self.temporal_embedding
        tracks = tracks + self.temporal_attn(self.temporal_layer_norm1(tracks))[0]
        frames = tracks.unflatten(0, (len(clips), -1)).transpose(1, 2).flatten(0, 1)
        return super().forward(frames, None).reshape(clips.shape)  # type: ignore[arg-type]


class TemporalClip(CLIPVisionModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.encoder.layers = nn.ModuleList(TemporalBlock(config) for _ in self.encoder.layers)


class LanguageBind(Encoder):
    class_token = True

    def __init__(self, model: Any, size: int) -> None:
        config = model.config
        super().__init__(width=config.hidden_size, size=size, patch=config.patch_size, mean=CLIP_MEAN, std=CLIP_STD)
        self.embeddings, self.norm, self.layers = model.embeddings, model.pre_layrnorm, model.encoder.layers[:-1]
        self.clip_frames = config.num_frames

    @property
    def blocks(self) -> nn.ModuleList:
        return self.layers

    def patches(self, frames: Tensor) -> Tensor:
        table = self.embeddings.position_embedding.weight
        tokens = add_positions(project(frames, self.embeddings.patch_embedding), table[None, 1:])
        return self.norm(prepend_token(self.embeddings.class_embedding + table[0], tokens))

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        return self.blocks[index](hidden.reshape(-1, self.clip_frames, *hidden.shape[2:])).reshape(hidden.shape)


def build(path: Path, size: int | None, device: torch.device) -> LanguageBind:
    published, checkpoint = read_config(path).get("vision_config", {}), Checkpoint(path)
    settings = {"num_frames": 1} | {key: published[key] for key in _SETTINGS if key in published}
    config = CLIPVisionConfig.from_dict(settings)
    model = checkpoint.build_model(TemporalClip, config, checkpoint.pop_prefix("vision_model."), torch.float32)
    checkpoint.reject_unexpected_keys("text_model.", "text_projection.", "visual_projection.", "logit_scale")
    return LanguageBind(model, size or model.config.image_size)
