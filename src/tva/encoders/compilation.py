"""Compile an encoder's blocks when the time saved exceeds the compilation time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from tva.encoders.base import Encoder
from tva.encoders.hooks import BlockOutput
from tva.encoders.memory import get_tokens_per_frame

# A minute or more of work, in tokens times parameters. Compilation takes tens of seconds and saves a small fraction.
MIN_WORK = {"cpu": 2e13, "cuda": 1e15}

log = logging.getLogger("tva")


def should_compile(encoder: Encoder, frame_passes: float) -> bool:
    """Compilation fuses the operations between matrix products, which matter only if the products run in bfloat16."""
    parameter_count = sum(weight.numel() for weight in encoder.blocks.parameters())
    work = frame_passes * get_tokens_per_frame(encoder) * parameter_count
    is_uniform = len(encoder.blocks) > 1 and len(set(map(type, _list_block_modules(encoder)))) == 1
    return is_uniform and encoder.dtype == torch.bfloat16 and work >= MIN_WORK.get(encoder.device.type, torch.inf)


@contextmanager
def compile_blocks(encoder: Encoder) -> Iterator[None]:
    """Compile the blocks as one shared program, with their hooks outside it. Without a compiler, do nothing."""
    blocks = _list_block_modules(encoder) if _has_compiler(encoder.device) else []
    for block in blocks:
        block.forward = torch.compile(block.forward)
    try:
        # A block that fails to compile falls back to eager mode.
        with torch._dynamo.config.patch(suppress_errors=True):
            yield
    finally:
        for block in blocks:
            del block.forward


def _list_block_modules(encoder: Encoder) -> list[nn.Module]:
    return [block.module if isinstance(block, BlockOutput) else block for block in encoder.blocks]


@cache
def _has_compiler(device: torch.device) -> bool:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except RuntimeError as error:
        log.info("The blocks are not compiled: %s", str(error).partition("\n")[0])
        return False
    return True
