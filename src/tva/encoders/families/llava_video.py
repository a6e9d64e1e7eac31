"""LLaVA-Video's vision tower: a fine-tuned SigLIP without its last block, read before the final norm."""

import math
from pathlib import Path

import torch
from torch import Tensor
from transformers import SiglipVisionConfig, SiglipVisionModel

from tva.encoders.checkpoint import Checkpoint
from tva.encoders.families.siglip import Siglip

PREFIX = "model.vision_tower.vision_tower.vision_model."
# The checkpoint's config does not describe the tower, and these values cannot be inferred from its tensors.
BLOCK_COUNT, HEAD_COUNT = 26, 16
MARGIN = 6
"""Pixels of each side that no patch covers: frames are 384 wide, and 27 patches of 14 fill 378."""


class LlavaVideoTower(Siglip):
    def finish(self, hidden: Tensor) -> Tensor:
        return hidden


def load_tower(checkpoint: Checkpoint, size: int | None = None) -> LlavaVideoTower:
    width, _, _, patch = checkpoint[f"{PREFIX}embeddings.patch_embedding.weight"].shape
    native_size = math.isqrt(len(checkpoint[f"{PREFIX}embeddings.position_embedding.weight"])) * patch + MARGIN
    config = SiglipVisionConfig.from_dict(
        {
            "hidden_size": width,
            "intermediate_size": len(checkpoint[f"{PREFIX}encoder.layers.0.mlp.fc1.weight"]),
            "num_hidden_layers": BLOCK_COUNT,
            "num_attention_heads": HEAD_COUNT,
            "image_size": native_size,
            "patch_size": patch,
            "vision_use_head": False,
        }
    )
    model = checkpoint.build_model(SiglipVisionModel, config, checkpoint.pop_prefix(PREFIX), torch.float32)
    return LlavaVideoTower(model, size=size or native_size, mean=[0.5] * 3, std=[0.5] * 3)


def build(path: Path, size: int | None, device: torch.device) -> LlavaVideoTower:
    return load_tower(Checkpoint(path), size)
