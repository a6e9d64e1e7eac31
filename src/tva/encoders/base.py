"""The base class of encoders, including the preprocessing that belongs to their weights."""

import sys
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


class Encoder(nn.Module):
    """A frozen backbone that maps raw pixels to features.

    Pixels are [batch, frames, height, width, 3] from 0 to 255, of any dtype and size. Features are [batch, steps,
    tokens, width], and keep that shape between blocks. A subclass implements `blocks`, `patches` and `run_block`, and
    `finish` if the model ends with a normalisation layer.
    """

    clip_frames = 1
    """The number of frames that attend to one another. The features of such a clip depend on no other frame."""
    step_frames = 1
    """The number of frames per time step of the features."""
    class_token = False
    """Whether token 0 of each time step is a class token."""
    crops = True
    """Whether a frame is made square by a centre crop; otherwise it is resized without keeping its aspect ratio."""
    resize: int | None = None
    """The short side (both sides, unless `crops`) in pixels before the centre crop to `size`. None means `size`."""
    interpolation = "bilinear"
    """The `mode` of `torch.nn.functional.interpolate`."""
    rounds_crop_offset = False
    """Whether the crop's offset is rounded half to even, as in torchvision and timm; otherwise it is rounded down."""
    channel_order: tuple[int, ...] = (0, 1, 2)
    """The RGB index of each input channel of the model. `mean` and `std` are in this order."""
    most_frames = sys.maxsize
    """The maximum number of frames per pass, for a model whose memory use cannot be estimated from its tokens."""
    integer_backward = False
    """Whether an attack may run the backward pass of the linear layers in int8."""
    contiguous_frames = True
    """Whether `patches` gets a contiguous tensor, which `Tensor.view` requires; otherwise it is channels-last."""

    mean: Tensor
    std: Tensor

    def __init__(self, *, width: int, size: int, patch: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.width, self.size, self.patch = width, size, patch
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    @property
    def blocks(self) -> nn.ModuleList:
        raise NotImplementedError

    def patches(self, frames: Tensor) -> Tensor:
        """Map normalised frames [batch, frames, 3, height, width], in whole clips, to the first block's input."""
        raise NotImplementedError

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> Tensor:
        return hidden

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.blocks.parameters()).dtype

    def count_steps(self, frames: int) -> int:
        return -(-frames // self.step_frames)

    def cast_weights(self, dtype: torch.dtype) -> Self:
        """Cast the weights. Normalisation stays in float32: in bfloat16, distinct 8-bit values would become equal."""
        for child in self.children():
            child.to(dtype)
        return self

    def freeze_weights(self, device: torch.device, dtype: torch.dtype) -> Self:
        return self.cast_weights(dtype).to(device).eval().requires_grad_(False)

    def resize_frames(self, frames: Tensor) -> Tensor:
        """Resize and centre-crop frames [count, 3, height, width] from 0 to 255 to `size` x `size`."""
        sides = frames.shape[-2:]
        if not self.crops:
            height = width = self.resize or self.size
        elif self.resize:
            # The processors of transformers and timm truncate the long side.
            height, width = (side * self.resize // min(sides) for side in sides)
        else:
            height, width = (round(side * (self.size / min(sides))) for side in sides)
        if (height, width) != sides:
            antialias = self.interpolation != "nearest-exact"
            frames = functional.interpolate(frames, (height, width), mode=self.interpolation, antialias=antialias)
            if self.interpolation == "bicubic":
                # The bicubic kernel overshoots, and a processor's 8-bit result saturates.
                frames = frames.clamp(0, 255)
        round_offset = round if self.rounds_crop_offset else int
        top, left = (round_offset((side - self.size) / 2) for side in (height, width))
        return frames[..., top : top + self.size, left : left + self.size] if max(height, width) > self.size else frames

    def normalise_frames(self, frames: Tensor) -> Tensor:
        """Reorder the channels of frames [count, 3, height, width] from 0 to 255, and normalise them."""
        if self.channel_order != (0, 1, 2):
            frames = torch.stack([frames[:, channel] for channel in self.channel_order], dim=1)
        return (frames - self.mean) / self.std

    def preprocess_frames(self, pixels: Tensor) -> Tensor:
        """Resize frames to `size` x `size` and normalise them, differentiably."""
        frames = pixels.to(self.device).flatten(0, 1).permute(0, 3, 1, 2).float()
        return self.normalise_frames(self.resize_frames(frames)).to(self.dtype).unflatten(0, pixels.shape[:2])

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        """Return the first block's input. The last frame is repeated to pad the last clip."""
        frames = self.preprocess_frames(pixels)
        if padding := -frames.shape[1] % self.clip_frames:
            frames = torch.cat([frames, frames[:, -1:].expand(-1, padding, -1, -1, -1)], dim=1)
        return self.patches(frames.contiguous() if self.contiguous_frames else frames)

    def forward(self, pixels: Tensor, block: int | None = None) -> Tensor:
        """Return the model's output, or that of its first `block` blocks; no later block is run."""
        return self.compute_outputs(pixels, [block])[block]

    def compute_outputs(self, pixels: Tensor, blocks: Sequence[int | None]) -> dict[int | None, Tensor]:
        """Like `forward`, for several blocks in one pass."""
        hidden, outputs = self.embed_pixels(pixels), dict[int | None, Tensor]()
        for index in range(max(len(self.blocks) if block is None else block for block in blocks) + 1):
            hidden = self.run_block(index - 1, hidden) if index else hidden
            if index in blocks:
                outputs[index] = hidden
        if None in blocks:
            outputs[None] = self.finish(hidden)
        return {block: outputs[block][:, : self.count_steps(pixels.shape[1])] for block in blocks}

    def pool(self, features: Tensor) -> Tensor:
        """Return one float32 embedding per step, [batch, steps, width]: the class token, or else the mean token."""
        return features[:, :, 0].float() if self.class_token else features.float().mean(2)
