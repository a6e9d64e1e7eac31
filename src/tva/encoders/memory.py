"""The number of frames per forward pass of an encoder."""

import logging
from collections.abc import Callable

import torch

from tva.encoders.base import Encoder
from tva.errors import TvaError

# Beyond this many tokens, a larger batch gives a CPU no speed-up and causes more cache misses.
CPU_TOKENS = 2048
# Activations per token, in multiples of the width: saved by autograd per block, and at the peak without autograd.
ACTIVATIONS_PER_BLOCK = 24
PEAK_ACTIVATIONS = 32
GPU_MEMORY_FRACTION = 0.5


def get_tokens_per_frame(encoder: Encoder) -> float:
    return ((encoder.size // encoder.patch) ** 2 + 1) / encoder.step_frames


def get_frames_per_pass(encoder: Encoder, backward: bool) -> int:
    """Return a multiple of `encoder.clip_frames`. It ignores free memory, so that results are reproducible."""
    tokens_per_clip = round(encoder.clip_frames * get_tokens_per_frame(encoder))
    tokens = CPU_TOKENS
    if encoder.device.type == "cuda":
        activations = PEAK_ACTIVATIONS + ACTIVATIONS_PER_BLOCK * len(encoder.blocks) * backward
        memory_bytes = GPU_MEMORY_FRACTION * torch.cuda.get_device_properties(encoder.device).total_memory
        tokens = int(memory_bytes / (activations * encoder.width * encoder.dtype.itemsize))
    return encoder.clip_frames * max(1, min(tokens // tokens_per_clip, encoder.most_frames // encoder.clip_frames))


class PassSize:
    """The number of frames per pass, which is permanently halved whenever the device runs out of memory."""

    def __init__(self, encoder: Encoder, frames: int) -> None:
        self.clip_frames, self.frames = encoder.clip_frames, frames

    def get_batch_size(self, length: int) -> int:
        """Return how many clips of `length` frames fit in one pass."""
        return max(1, self.frames // (length + -length % self.clip_frames))

    def run_within_memory[Result](self, run_batch: Callable[[PassSize], Result]) -> Result:
        while True:
            try:
                return run_batch(self)
            except torch.OutOfMemoryError:
                if self.frames <= self.clip_frames:
                    message = f"the device has too little memory for {self.frames} frames: lower the encoder's `size`"
                    raise TvaError(message) from None
            self.frames = max(1, self.frames // self.clip_frames // 2) * self.clip_frames
            logging.getLogger("tva").info("Out of memory: continuing with %d frames per pass", self.frames)
