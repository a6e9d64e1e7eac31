"""AdaTAD's temporal adapters, inserted after each block of a frozen encoder."""

import math
import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tva.encoders.base import Encoder
from tva.encoders.memory import ACTIVATIONS_PER_BLOCK, get_frames_per_pass
from tva.victims.detection.layers import Conv, interpolate_to_frames, zero_biases

MAX_RETAINED_BYTES = 2**31
"""Activations up to this size are always retained for the backward pass, not recomputed."""


class Adapter(nn.Module):
    """A bottleneck that mixes each token with itself at the neighbouring steps. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width // 4
        self.down = nn.Linear(width, inner)
        self.temporal = Conv(inner, inner, groups=inner)
        self.conv = nn.Linear(inner, inner)
        self.up = nn.Linear(inner, width)
        self.gamma = nn.Parameter(torch.ones(()))
        nn.init.trunc_normal_(self.down.weight, std=0.02)
        for layer in (self.temporal, self.conv):
            nn.init.normal_(layer.weight, std=math.sqrt(2 / layer.weight[0].numel()))
        nn.init.zeros_(self.up.weight)
        zero_biases(self)

    def forward(self, hidden: Tensor) -> Tensor:
        """`hidden` is [batch, steps, tokens, width]. The weights stay float32, and are autocast to its dtype."""
        with torch.autocast(hidden.device.type, torch.bfloat16, enabled=hidden.dtype == torch.bfloat16):
            inner = functional.gelu(self.down(hidden))
            sequences = inner.transpose(1, 2)
            mixed = self.conv(self.temporal(sequences.flatten(0, 1))).view(sequences.shape).transpose(1, 2)
            return hidden + self.gamma * self.up(inner + mixed)


class Adapters(nn.ModuleList):
    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Adapters:
        return cls(Adapter(encoder.width) for _ in encoder.blocks)

    def forward(self, encoder: Encoder, pixels: Tensor) -> Tensor:
        """Features [batch, frames, width] of windows [batch, frames, height, width, 3].

        Blocks process chunks of clips, and adapters the whole window. If the activations would exceed the memory
        limit, both use gradient checkpointing.
        """
        batch_size, frame_count = pixels.shape[:2]
        backward = torch.is_grad_enabled()
        chunk_frames = get_frames_per_pass(encoder, backward)
        hidden = torch.cat([encoder.embed_pixels(chunk) for chunk in pixels.split(chunk_frames, dim=1)], dim=1)
        activation_bytes = hidden.nbytes * ACTIVATIONS_PER_BLOCK * len(self)
        recompute = backward and batch_size * frame_count > chunk_frames and activation_bytes > MAX_RETAINED_BYTES
        call: Callable[..., Tensor] = partial(checkpoint, use_reentrant=False) if recompute else operator.call
        for index, adapter in enumerate(self):
            clips = hidden.reshape(-1, encoder.count_steps(encoder.clip_frames), *hidden.shape[2:])
            chunks = clips.split(chunk_frames // encoder.clip_frames)
            outputs = [call(encoder.run_block, index, chunk) for chunk in chunks]
            hidden = call(adapter, torch.cat(outputs).view(hidden.shape))
        return interpolate_to_frames(
            encoder.pool(encoder.finish(hidden))[:, : encoder.count_steps(frame_count)], frame_count
        )
