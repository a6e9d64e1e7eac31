"""AnyAttack (Zhang et al., 2025): a decoder turns CLIP's embedding of a target image into a perturbation."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from skimage import data
from torch import Tensor, nn
from torch.nn import functional
from transformers import CLIPConfig, CLIPModel
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from tva.encoders.checkpoint import Checkpoint, load_state
from tva.encoders.hub import read_config
from tva.errors import TvaError
from tva.study.generators import AnyAttack

# Real photographs, like those it was trained on, that are installed with scikit-image.
DEFAULT_TARGETS = (data.chelsea, data.coffee, data.rocket)
IMAGE_SIDE, GRID_SIDE, EMBEDDING_WIDTH = 224, 14, 512
WIDTHS = (256, 128, 64, 32, 16)
HEAD_COUNT = 8
NEGATIVE_SLOPE = 0.2


def build(settings: AnyAttack, paths: Mapping[str, Path], epsilon: int) -> Callable[[Tensor, int], Tensor]:
    """The perturbation depends only on the target image, so it is computed once per target and not per clip."""
    targets = (
        [_open_image(paths["target"])] if settings.target else [Image.fromarray(load()) for load in DEFAULT_TARGETS]
    )
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        patterns = 255 * _load_decoder(paths["model"])(_embed_images(targets, paths["clip"]))
    return lambda pixels, seed: patterns[None, np.random.default_rng(seed).integers(len(patterns))]


class Attention(nn.Module):
    """Linear attention: each head aggregates its values by key, and the queries index the aggregates."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.keys, self.queries = nn.Conv2d(width, width // 4, 1), nn.Conv2d(width, width // 4, 1)
        self.values, self.reprojection = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)

    def forward(self, image: Tensor) -> Tensor:
        keys, queries, values = (_split_heads(layer(image)) for layer in (self.keys, self.queries, self.values))
        attended = values @ keys.softmax(3).mT @ queries.softmax(2)
        return image + self.reprojection(attended.view_as(image))


def _split_heads(image: Tensor) -> Tensor:
    """Return [batch, heads, channels, positions]. As released, the last block has under one key channel per head: 0."""
    channels = image.shape[1] // HEAD_COUNT
    return image.flatten(2)[:, : HEAD_COUNT * channels].unflatten(1, (HEAD_COUNT, channels))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)
        self.attention = Attention(width)

    def forward(self, image: Tensor) -> Tensor:
        hidden = functional.leaky_relu(self.bn1(self.conv1(image)), NEGATIVE_SLOPE)
        return functional.leaky_relu(image + self.attention(self.bn2(self.conv2(hidden))), NEGATIVE_SLOPE)


class UpsamplingBlock(nn.Module):
    """Doubles the resolution and halves the number of channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.bn = nn.Conv2d(2 * width, width, 3, padding=1), nn.BatchNorm2d(width)

    def forward(self, image: Tensor) -> Tensor:
        return functional.leaky_relu(self.bn(self.conv(functional.interpolate(image, scale_factor=2))), NEGATIVE_SLOPE)


class Decoder(nn.Module):
    """Maps embeddings to perturbations, as fractions of the pixel range. Attribute names match the checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        first_width, *other_widths = WIDTHS
        self.fc = nn.Sequential(
            nn.Linear(EMBEDDING_WIDTH, first_width * GRID_SIDE**2), nn.Unflatten(1, (first_width, GRID_SIDE, -1))
        )
        blocks = (block(width) for width in other_widths for block in (UpsamplingBlock, ResidualBlock))
        self.upsample_blocks = nn.Sequential(ResidualBlock(first_width), *blocks)
        self.final_conv = nn.Conv2d(WIDTHS[-1], 3, 3, padding=1)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.final_conv(self.upsample_blocks(self.fc(embeddings)))


def _load_decoder(path: Path) -> nn.Module:
    state: Any = Checkpoint(path)["decoder_state_dict"]
    if not isinstance(state, dict):
        raise TvaError(f"decoder_state_dict in {path} must be a dictionary of tensors, not {type(state).__name__}")
    with torch.device("meta"):
        decoder = Decoder()
    state = {key.removeprefix("module."): value for key, value in state.items()}
    return load_state(decoder, state, path, "AnyAttack's decoder", assign=True).float().eval()


def _embed_images(images: list[Image.Image], directory: Path) -> Tensor:
    """Return CLIP's unnormalised embeddings of `images`, each resized to a square."""
    config: Any = CLIPConfig.from_dict(read_config(directory))
    if (config.projection_dim, config.vision_config.image_size) != (EMBEDDING_WIDTH, IMAGE_SIDE):
        raise TvaError(f"{directory} is not CLIP ViT-B/32, which AnyAttack's decoder requires")
    checkpoint = Checkpoint(directory)
    clip = checkpoint.build_model(CLIPModel, config, checkpoint.pop_prefix(""), torch.float32)
    squares = np.array([image.resize((IMAGE_SIDE, IMAGE_SIDE), Image.Resampling.BILINEAR) for image in images])
    pixels = torch.from_numpy((squares / 255 - OPENAI_CLIP_MEAN) / OPENAI_CLIP_STD).float().permute(0, 3, 1, 2)
    return clip.visual_projection(clip.vision_model(pixels).pooler_output)


def _open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise TvaError(f"the target {path} is not a readable image: {error}") from error
