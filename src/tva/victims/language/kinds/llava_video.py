"""LLaVA-Video from its authors' checkpoint, with their token layout: a newline after every row of every frame."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import Qwen2ForCausalLM, Qwen2Tokenizer

from tva.compute.device import select_device, select_dtype
from tva.encoders.checkpoint import Checkpoint
from tva.encoders.families.llava_video import load_tower
from tva.encoders.memory import get_frames_per_pass
from tva.study.video_llms import LlavaVideo
from tva.victims.language.base import Prompt
from tva.victims.language.decoder import Decoder
from tva.victims.language.porting import extract_language_model, extract_projector, require_file, resize_bicubic

SYSTEM_PROMPT = "You are a helpful assistant."
START, END = "<|im_start|>", "<|im_end|>"


class LlavaVideoModel(Decoder):
    def __init__(self, settings: LlavaVideo, paths: Mapping[str, Path], device: str, precision: str) -> None:
        target_device = select_device(device)
        dtype = select_dtype(target_device, precision)
        require_file(paths["model"], "tokenizer.json")
        tokenizer, checkpoint = Qwen2Tokenizer.from_pretrained(paths["model"]), Checkpoint(paths["model"])
        self.pooling = settings.pooling
        self.tower = load_tower(checkpoint).freeze_weights(target_device, dtype)
        self.projector = extract_projector(checkpoint, self.tower.width).to(target_device, dtype)
        self.newline = checkpoint.pop("model.image_newline").to(target_device, dtype)
        model = extract_language_model(checkpoint, Qwen2ForCausalLM, target_device, dtype)
        super().__init__(model, tokenizer, settings.max_new_tokens, settings.batch_size, tokenizer.encode(END))

    def encode(self, frames: np.ndarray, times: np.ndarray) -> Tensor:
        chunks = resize_bicubic(frames, self.tower.size, self.tower.size).split(get_frames_per_pass(self.tower, False))
        grids = [self._pool_tokens(self.projector(self.tower(pixels[None])[0])) for pixels in chunks]
        rows = torch.cat(grids).flatten(0, 1)
        return torch.cat([rows, self.newline.expand(len(rows), 1, -1)], dim=1).flatten(0, 1)

    def _pool_tokens(self, tokens: Tensor) -> Tensor:
        """[frames, tokens, width] to [frames, rows, columns, width], with half the rows and columns."""
        side = math.isqrt(tokens.shape[1])
        planes = tokens.transpose(1, 2).unflatten(2, (side, side))
        if self.pooling == "average":
            planes = functional.avg_pool2d(planes, 2)
        else:
            planes = functional.interpolate(planes, math.ceil(side / 2), mode="bilinear")
        return planes.permute(0, 2, 3, 1)

    def template(self, prompt: Prompt, times: np.ndarray) -> tuple[str, str]:
        before = f"{START}system\n{SYSTEM_PROMPT}{END}\n{START}user\n"
        return before, f"\n{prompt.text}{END}\n{START}assistant\n{prompt.reply_start}"


build = LlavaVideoModel
