"""Code shared by the ports of the paper's models: loading their authors' checkpoints, and resizing frames."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import LlamaTokenizer

from tva.encoders.checkpoint import Checkpoint
from tva.encoders.hub import read_config
from tva.errors import TvaError

# The other keys of a published config belong to the authors' classes, and transformers would misinterpret them.
_CONFIG_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "hidden_act",
    "max_position_embeddings",
    "rms_norm_eps",
    "rope_theta",
    "rope_scaling",
    "tie_word_embeddings",
)


def extract_language_model(checkpoint: Checkpoint, architecture: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Build `architecture` from all remaining tensors of `checkpoint`."""
    published = read_config(checkpoint.path)
    settings = {key: published[key] for key in _CONFIG_KEYS if key in published}
    config = architecture.config_class(vocab_size=len(checkpoint["model.embed_tokens.weight"]), **settings)
    return checkpoint.build_model(architecture, config, checkpoint.pop_prefix(""), dtype).to(device)


def extract_projector(checkpoint: Checkpoint, tower_width: int) -> nn.Module:
    """LLaVA's two layers from the tower's width to the language model's."""
    width = checkpoint["model.embed_tokens.weight"].shape[1]
    layers = nn.Sequential(nn.Linear(tower_width, width), nn.GELU(), nn.Linear(width, width))
    return checkpoint.load_submodule(layers, "model.mm_projector.")


def load_vicuna_tokenizer(directory: Path) -> Any:
    require_file(directory, "tokenizer.model")
    return LlamaTokenizer.from_pretrained(directory, add_bos_token=True)


def require_file(directory: Path, name: str) -> None:
    """Without its file, transformers silently creates an empty tokenizer."""
    if not (directory / name).is_file():
        raise TvaError(f"{directory} has no {name}")


def format_vicuna_reply(start: str) -> str:
    """Vicuna generates the space after `ASSISTANT:` itself, so one is added only before a forced prefix."""
    return f" {start}" if start else ""


def resize_bicubic(frames: np.ndarray, height: int, width: int) -> Tensor:
    """With Pillow, as the authors do: its filter and its rounding to 8 bits differ slightly from torch's."""
    resized = [Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC) for frame in frames]
    return torch.from_numpy(np.array(resized))


def compute_resized_shape(frames: np.ndarray, size: int) -> tuple[int, int]:
    """The height and width at which the frames' short side is `size`."""
    height, width = frames.shape[1:3]
    return size * height // min(height, width), size * width // min(height, width)


def crop_centre(frames: Tensor, size: int) -> Tensor:
    top, left = (round((side - size) / 2) for side in frames.shape[1:3])
    return frames[:, top : top + size, left : left + size]
