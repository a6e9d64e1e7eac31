"""UMT as used by VideoChat2: VideoMAE's blocks on single frames, without the last, then the Q-Former's input norm."""

from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers import VideoMAEConfig, VideoMAEModel

from tva.encoders.base import CLIP_MEAN, CLIP_STD
from tva.encoders.checkpoint import Checkpoint, rename_keys
from tva.encoders.families.videomae import VideoMAE, convert_opentad_state

PREFIX = "vision_encoder.encoder."
# The checkpoint has no config, and these values cannot be inferred from its tensors.
BLOCK_COUNT, HEAD_COUNT = 23, 16
SIZE, TRAINED_FRAMES, EVALUATED_FRAMES = 224, 4, 16

_OPENTAD_RENAMES = {"patch_embed.proj.": "patch_embed.projection.", ".fc1.": ".layers.0.0.", ".fc2.": ".layers.1."}


class Umt(VideoMAE):
    def __init__(self, model: Any, size: int) -> None:
        super().__init__(model, size=size, mean=CLIP_MEAN, std=CLIP_STD)
        model.layernorm.eps = 1e-12
        self.trained_positions = self.positions
        self.set_clip_frames(EVALUATED_FRAMES)

    def set_clip_frames(self, frames: int) -> None:
        """Set the clip length to `frames`, by interpolating the position table in time."""
        table = functional.interpolate(self.trained_positions.permute(1, 2, 0), frames, mode="linear")
        self.clip_frames, self.positions = frames, table.permute(2, 0, 1).contiguous().to(self.device)


def load_tower(checkpoint: Checkpoint, size: int | None) -> Umt:
    width, *_, patch = checkpoint[f"{PREFIX}patch_embed.proj.weight"].shape
    config = VideoMAEConfig(
        hidden_size=width,
        intermediate_size=len(checkpoint[f"{PREFIX}blocks.0.mlp.fc1.weight"]),
        num_hidden_layers=BLOCK_COUNT,
        num_attention_heads=HEAD_COUNT,
        image_size=SIZE,
        patch_size=patch,
        num_frames=TRAINED_FRAMES,
        tubelet_size=1,
        use_mean_pooling=False,
    )
    state = convert_opentad_state(rename_keys(checkpoint.pop_prefix(PREFIX), _OPENTAD_RENAMES))
    state |= {f"layernorm.{key}": tensor for key, tensor in checkpoint.pop_prefix("vision_layernorm.").items()}
    return Umt(checkpoint.build_model(VideoMAEModel, config, state, torch.float32), size or SIZE)


def build(path: Path, size: int | None, device: torch.device) -> Umt:
    return load_tower(Checkpoint(path), size)
