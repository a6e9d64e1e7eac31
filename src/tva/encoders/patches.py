"""Patch embedding, position embedding and class tokens for vision transformers."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def project(frames: Tensor, projection: nn.Conv2d | nn.Conv3d) -> Tensor:
    """Embed the patches of frames [batch, frames, 3, height, width] as [batch, steps, rows, columns, width].

    The stride equals the kernel, so this is one matrix product, whose backward pass is faster than a convolution's.
    """
    patch_frames, patch_height, patch_width = (1, *projection.kernel_size)[-3:]
    batch, _, channels, height, width = frames.shape
    rows, columns = height // patch_height, width // patch_width
    patches = frames[..., : rows * patch_height, : columns * patch_width]
    patches = patches.reshape(batch, -1, patch_frames, channels, rows, patch_height, columns, patch_width)
    patches = patches.permute(0, 1, 4, 6, 3, 2, 5, 7).flatten(4)
    return functional.linear(patches, projection.weight.flatten(1), projection.bias)


def add_positions(grid: Tensor, table: Tensor) -> Tensor:
    """Add a square position table [steps or 1, cells, width], resized to the grid, and flatten rows and columns."""
    side = math.isqrt(table.shape[1])
    table = table.unflatten(1, (side, side))
    if grid.shape[2:4] != (side, side):
        planes = table.permute(0, 3, 1, 2).float()
        table = functional.interpolate(planes, grid.shape[2:4], mode="bicubic").permute(0, 2, 3, 1)
    return (grid + table.to(grid.dtype)).flatten(2, 3)


def prepend_token(token: Tensor, tokens: Tensor) -> Tensor:
    """Prepend a class `token` [width] to the tokens of each time step."""
    return torch.cat([token.to(tokens.dtype).expand(*tokens.shape[:2], 1, -1), tokens], dim=2)
