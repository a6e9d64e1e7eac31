"""Any video or multi-image chat model that transformers loads, with its processor and chat template."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.video_utils import VideoMetadata

from tva.compute.device import select_device, select_dtype
from tva.encoders.pretrained import load_pretrained
from tva.errors import TvaError, suggest_name
from tva.study.chat import Chat
from tva.victims.language.attention import enable_per_head_attention
from tva.victims.language.base import Prompt
from tva.victims.language.batching import BatchedModel

PIXEL_INPUT_PREFIXES = ("pixel_", "image_patches")


@dataclass(frozen=True)
class Clip:
    frame_count: int
    process: Callable[..., Any]
    """The processor, bound to this clip's frames."""
    features: dict[str, Any]
    """The vision tower's output, by modality."""
    layout: dict[str, Tensor]
    """Inputs that describe the clip, such as its grid."""
    token_types: dict[str, Tensor]
    """Inputs with one value per token, as lookup tables indexed by token id."""


class ChatModel(BatchedModel[Clip]):
    def __init__(self, model: Any, processor: Any, settings: Chat) -> None:
        eos_token_id = model.generation_config.eos_token_id
        stop_tokens = [] if eos_token_id is None else np.ravel(eos_token_id).tolist()
        super().__init__(model, processor.tokenizer, settings.max_new_tokens, settings.batch_size, stop_tokens)
        self.processor, self.preprocessing = processor, settings.preprocessing
        self.modality = settings.frames_as.removesuffix("s")
        self.control_tokens += processor.all_special_multimodal_tokens

        if (preprocessor := getattr(processor, f"{self.modality}_processor", None)) is None:
            raise TvaError(f"{type(processor).__name__} does not support frames_as={settings.frames_as!r}")
        valid_names = preprocessor.valid_kwargs.__annotations__
        for key in self.preprocessing.keys() - valid_names:
            raise TvaError(f"{type(preprocessor).__name__} has no setting {key!r}: {suggest_name(key, valid_names)}")
        # Some templates put a space between the assistant's name and its reply.
        example = processor.apply_chat_template([_build_turn("user", "?"), _build_turn("assistant", "Yes")])
        self.reply_separator = " " if " Yes" in example else ""

    def prepare_clip(self, frames: np.ndarray, times: np.ndarray) -> Clip:
        # The processor inserts the clip into each prompt. This copy caches the pixels, so they are preprocessed once.
        processor, method_name = copy(self.processor), f"_process_{self.modality}s"
        setattr(processor, method_name, _cache_first_result(getattr(processor, method_name)))
        if self.modality == "video":
            metadata = _build_metadata(frames, times)
            options = {**self.preprocessing, "do_sample_frames": False, "video_metadata": [metadata]}
            media = {"videos": [[frames]], "videos_kwargs": {**options, "input_data_format": "channels_last"}}
        else:
            options = {**self.preprocessing, "input_data_format": "channels_last"}
            media = {"images": [list(frames)], "images_kwargs": options}
        process = partial(processor, **media, return_tensors="pt")

        inputs = dict(self._process_prompt(process, len(frames), Prompt("")).to(self.model.device, self.model.dtype))
        outputs = self.model._prepare_multimodal_encoder_kwargs_for_generation(dict(inputs))["mm_encoder_outputs"]
        features = {modality: _drop_hidden_states(output) for modality, output in outputs.items()}
        ids, _ = inputs.pop("input_ids"), inputs.pop("attention_mask")
        token_types = {
            name: ids.new_zeros(len(self.tokenizer)).index_put_((ids,), inputs.pop(name))
            for name in list(inputs)
            if name.endswith("token_type_ids")
        }
        layout = {name: value for name, value in inputs.items() if not name.startswith(PIXEL_INPUT_PREFIXES)}
        return Clip(len(frames), process, features, layout, token_types)

    def build_token_ids(self, clip: Clip, prompt: Prompt) -> list[int]:
        return self._process_prompt(clip.process, clip.frame_count, prompt).input_ids[0].tolist()

    def build_inputs(self, clips: Sequence[Clip], ids: Tensor) -> dict[str, Any]:
        first = clips[0]
        features = {name: _merge_outputs([clip.features[name] for clip in clips]) for name in first.features}
        return {
            "input_ids": ids,
            "mm_encoder_outputs": features,
            **{name: _join_values([clip.layout[name] for clip in clips]) for name in first.layout},
            **{
                name: torch.stack([clip.token_types[name][row] for clip, row in zip(clips, ids, strict=True)])
                for name in first.token_types
            },
        }

    def _process_prompt(self, process: Callable[..., Any], frame_count: int, prompt: Prompt) -> Any:
        media = [{"type": self.modality}] * (1 if self.modality == "video" else frame_count)
        system = [_build_turn("system", prompt.system)] if prompt.system else []
        turns = [*system, _build_turn("user", prompt.text, media)]
        text = self.processor.apply_chat_template(turns, add_generation_prompt=True)
        if prompt.reply_start:
            text = text.removesuffix(self.reply_separator) + self.reply_separator + prompt.reply_start
        has_bos = self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token)
        return process(text=[text], **({"add_special_tokens": False} if has_bos else {}))


def _build_turn(role: str, text: str, media: Sequence[dict[str, str]] = ()) -> dict[str, Any]:
    return {"role": role, "content": [*media, {"type": "text", "text": text}]}


def _build_metadata(frames: np.ndarray, times: np.ndarray) -> VideoMetadata:
    """Encode `times` as frame indices at 1000 fps. The frames are assumed to be centred in the clip."""
    indices = np.rint(np.asarray(times) * 1000).astype(int).tolist()
    length = indices[0] + indices[-1] + 1
    _, height, width, _ = frames.shape
    return VideoMetadata(length, fps=1000, width=width, height=height, duration=length / 1000, frames_indices=indices)


def _cache_first_result(function: Callable[..., Any]) -> Callable[..., Any]:
    results: list[Any] = []

    def call_once(*args: Any, **kwargs: Any) -> Any:
        if not results:
            results.append(function(*args, **kwargs))
        return results[0]

    return call_once


def _join_values(values: Sequence[Any]) -> Any:
    return torch.cat(list(values)) if isinstance(values[0], Tensor) else list(chain.from_iterable(values))


def _drop_hidden_states(output: Any) -> Any:
    """The tower's output without its hidden states, which can take gigabytes per clip."""
    return type(output)(**{name: value for name, value in output.items() if "hidden_state" not in name})


def _merge_outputs(outputs: Sequence[Any]) -> Any:
    """Merge the tower's per-clip outputs into one batched output."""
    merged = {}
    for name in outputs[0]:
        values = [output[name] for output in outputs]
        is_per_layer = name == "deepstack_features"
        merged[name] = list(map(_join_values, zip(*values, strict=True))) if is_per_layer else _join_values(values)
    return type(outputs[0])(**merged)


def build(settings: Chat, paths: Mapping[str, Path], device: str, precision: str) -> ChatModel:
    directory, target_device = paths["model"], select_device(device)
    load_options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
    try:
        processor = transformers.AutoProcessor.from_pretrained(directory, **load_options)
        architecture, dtype = transformers.AutoModelForImageTextToText, select_dtype(target_device, precision)
        model = load_pretrained(architecture, directory, dtype=dtype, use_safetensors=True, **load_options)
    except (OSError, ValueError) as error:
        raise TvaError(f"transformers cannot load {settings.model.model!r} as a chat model: {error}") from error
    name = type(model).__name__
    if model.config.is_encoder_decoder or not model._supports_mm_encoder_outputs():
        raise TvaError(f"{name} does not take frames as prompt tokens: set `kind` to a custom `module:function`")
    if not getattr(processor, "chat_template", None):
        raise TvaError(f"{settings.model.model!r} has no chat template")
    if target_device.type == "cpu" and model.dtype == torch.bfloat16:
        enable_per_head_attention(model)
    return ChatModel(model.to(target_device), processor, settings)
