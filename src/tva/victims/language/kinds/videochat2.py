"""VideoChat2 from its authors' last checkpoint: UMT, InstructBLIP's Q-Former, and Vicuna v0 with LoRA merged in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertTokenizer, InstructBlipQFormerConfig, InstructBlipQFormerModel, LlamaForCausalLM

from tva.compute.device import select_device, select_dtype
from tva.encoders.checkpoint import Checkpoint, rename_keys
from tva.encoders.families.umt import load_tower
from tva.errors import TvaError
from tva.study.video_llms import VideoChat2
from tva.victims.language.base import Prompt
from tva.victims.language.decoder import Decoder
from tva.victims.language.porting import (
    compute_resized_shape,
    crop_centre,
    extract_language_model,
    format_vicuna_reply,
    load_vicuna_tokenizer,
    resize_bicubic,
)
from tva.victims.language.prompts import MVBENCH_INSTRUCTION

LORA_ALPHA = 32
_QFORMER_RENAMES = {"attention.self.": "attention.attention.", "embeddings.LayerNorm.": "embeddings.layernorm."}


class VideoChat2Model(Decoder):
    def __init__(self, settings: VideoChat2, paths: Mapping[str, Path], device: str, precision: str) -> None:
        target_device = select_device(device)
        dtype = select_dtype(target_device, precision)
        tokenizer = load_vicuna_tokenizer(paths["vicuna"])
        checkpoint, vicuna = Checkpoint(paths["model"]), Checkpoint(paths["vicuna"])

        self.tower = load_tower(checkpoint, settings.size).freeze_weights(target_device, dtype)
        self.qformer = _extract_qformer(checkpoint, self.tower.width, dtype).to(target_device)
        queries = [checkpoint.pop("query_tokens"), checkpoint.pop("extra_query_tokens")]
        self.queries = torch.cat(queries, dim=1).to(target_device, dtype)
        # As in the authors' evaluation, the Q-Former reads the instruction but not the question.
        instruction_ids = BertTokenizer(vocab=str(paths["vocabulary"])).encode(MVBENCH_INSTRUCTION)
        self.instruction = torch.tensor([instruction_ids], device=target_device)
        projector = nn.Linear(self.queries.shape[2], vicuna["model.embed_tokens.weight"].shape[1])
        self.projector = checkpoint.load_submodule(projector, "llama_proj.").to(target_device, dtype)
        _merge_lora(checkpoint, vicuna, dtype)
        checkpoint.reject_unexpected_keys()

        model = extract_language_model(vicuna, LlamaForCausalLM, target_device, dtype)
        # A turn ends with "###", which Vicuna can tokenise in several ways.
        separators = sorted(index for token, index in tokenizer.get_vocab().items() if "##" in token)
        super().__init__(model, tokenizer, settings.max_new_tokens, settings.batch_size, separators)

    def encode(self, frames: np.ndarray, times: np.ndarray) -> Tensor:
        pixels = crop_centre(resize_bicubic(frames, *compute_resized_shape(frames, self.tower.size)), self.tower.size)
        self.tower.set_clip_frames(len(frames))
        features = self.tower(pixels[None]).flatten(1, 2)
        output = self.qformer(self.instruction, query_embeds=self.queries, encoder_hidden_states=features)
        return self.projector(output.last_hidden_state[0, : self.queries.shape[1]])

    def template(self, prompt: Prompt, times: np.ndarray) -> tuple[str, str]:
        after = f"</Video>\n###Human: {prompt.text}\n###Assistant:{format_vicuna_reply(prompt.reply_start)}"
        return f"{prompt.system}###Human: <Video>", after


def _extract_qformer(checkpoint: Checkpoint, tower_width: int, dtype: torch.dtype) -> Any:
    """Its depth and heads are BERT-base's, which are the class's defaults."""
    vocabulary_size, width = checkpoint["qformer.bert.embeddings.word_embeddings.weight"].shape
    config = InstructBlipQFormerConfig(
        vocab_size=vocabulary_size,
        hidden_size=width,
        intermediate_size=len(checkpoint["qformer.bert.encoder.layer.0.intermediate.dense.weight"]),
        encoder_hidden_size=tower_width,
    )
    state = rename_keys(checkpoint.pop_prefix("qformer.bert."), _QFORMER_RENAMES)
    return checkpoint.build_model(InstructBlipQFormerModel, config, state, dtype)


def _merge_lora(checkpoint: Checkpoint, vicuna: Checkpoint, dtype: torch.dtype) -> None:
    """Add the low-rank update of every query and value projection, in float32 and one matrix at a time."""
    for key in [key for key in vicuna.tensors if key.endswith(("q_proj.weight", "v_proj.weight"))]:
        layer = f"llama_model.base_model.model.{key.removesuffix('.weight')}"
        down, up = (checkpoint.pop(f"{layer}.lora_{factor}.default.weight").float() for factor in "AB")
        if (len(up), down.shape[1]) != vicuna[key].shape:
            raise TvaError(f"{vicuna.path} is not the model that {checkpoint.path} adapts: {key} has another shape")
        vicuna.tensors[key] = torch.addmm(vicuna[key].float(), up, down, alpha=LORA_ALPHA / len(down)).to(dtype)


build = VideoChat2Model
