"""Video-LLaVA from its authors' checkpoints, with the temporal attention that transformers' port leaves out."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import LlamaForCausalLM

from tva.compute.device import select_device, select_dtype
from tva.encoders.checkpoint import Checkpoint
from tva.encoders.families import languagebind
from tva.study.video_llms import VideoLlava
from tva.victims.language.base import Prompt
from tva.victims.language.decoder import Decoder
from tva.victims.language.porting import (
    compute_resized_shape,
    crop_centre,
    extract_language_model,
    extract_projector,
    format_vicuna_reply,
    load_vicuna_tokenizer,
)

SYSTEM_PROMPT = (
    "A chat between a curious human and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the human's questions."
)


class VideoLlavaModel(Decoder):
    def __init__(self, settings: VideoLlava, paths: Mapping[str, Path], device: str, precision: str) -> None:
        target_device = select_device(device)
        dtype = select_dtype(target_device, precision)
        tokenizer, checkpoint = load_vicuna_tokenizer(paths["model"]), Checkpoint(paths["model"])
        self.tower = languagebind.build(paths["tower"], None, target_device).freeze_weights(target_device, dtype)
        self.projector = extract_projector(checkpoint, self.tower.width).to(target_device, dtype)
        # The authors' loader also drops these copies of the frozen towers, and reads LanguageBind's own release.
        checkpoint.pop_prefix("model.image_tower.")
        checkpoint.pop_prefix("model.video_tower.")
        model = extract_language_model(checkpoint, LlamaForCausalLM, target_device, dtype)
        super().__init__(model, tokenizer, settings.max_new_tokens, settings.batch_size)

    def encode(self, frames: np.ndarray, times: np.ndarray) -> Tensor:
        """The tower takes a fixed number of frames, so they are spaced evenly from the clip's first to its last."""
        sampled_frames = frames[np.linspace(0, len(frames) - 1, self.tower.clip_frames, dtype=int)]
        planes = torch.from_numpy(sampled_frames).permute(0, 3, 1, 2).float()
        # The authors resize without antialiasing.
        planes = functional.interpolate(planes, compute_resized_shape(frames, self.tower.size), mode="bilinear")
        pixels = crop_centre(planes.permute(0, 2, 3, 1), self.tower.size)
        return self.projector(self.tower(pixels[None])).flatten(0, 2)

    def template(self, prompt: Prompt, times: np.ndarray) -> tuple[str, str]:
        return f"{SYSTEM_PROMPT} USER: ", f"\n{prompt.text} ASSISTANT:{format_vicuna_reply(prompt.reply_start)}"


build = VideoLlavaModel
