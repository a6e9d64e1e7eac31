"""A pretrained classifier, used without training: its published head, zero-shot from class names, or custom code."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tva.datasets.labels import normalise_class_name
from tva.encoders.base import Encoder
from tva.encoders.embedding import run_in_batches
from tva.encoders.families.generic import CustomClassifierEncoder, TransformersEncoder
from tva.errors import TvaError
from tva.study.classifier import PublishedClassifier as Settings
from tva.victims.base import Example, Victim


class PublishedClassifier(Victim):
    def __init__(self, settings: Settings, classes: int, width: int, encoder: Encoder) -> None:
        super().__init__()
        assert isinstance(encoder, CustomClassifierEncoder | TransformersEncoder)
        self.encoder, self.settings, self.classes = encoder, settings, classes
        self.prompts: dict[str, Tensor] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        """The logits, averaged over the video's clips, or over its frames for an image model.

        A single logit z becomes the two logits [0, z].
        """
        encoder, frames = self.encoder, self.encoder.embed_pixels(pixels)
        clips = frames.reshape(-1, encoder.clip_frames, *frames.shape[2:])
        if isinstance(encoder, CustomClassifierEncoder):
            logits = encoder.compute_logits(clips)
        elif hasattr(encoder.model, "text_model"):
            logits = self._classify_zero_shot(clips)
        else:
            logits = self._classify_with_head(encoder.get_pixel_values(frames))
        if logits.shape[1] == 1:
            logits = self._expand_single_logit(logits)
        if self.classes not in (0, logits.shape[1]):
            raise TvaError(
                f"the victim has {logits.shape[1]} classes, but the videos have {self.classes}: "
                "list all of the victim's classes, in the order of its logits"
            )
        return logits.float().unflatten(0, (len(pixels), -1)).mean(1)

    @torch.no_grad()
    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        videos = (example.load() for example in examples)
        return [logits.cpu().numpy() for logits in run_in_batches(self.encoder, videos, self._classify_videos)]

    def _classify_videos(self, videos: list[np.ndarray], _: int) -> Tensor:
        return self(torch.from_numpy(np.stack(videos)))

    def _expand_single_logit(self, logit: Tensor) -> Tensor:
        # Multi-label scoring predicts the classes with positive logits, so the negative class needs -z.
        logits = torch.cat([-logit if self.settings.multi_label else torch.zeros_like(logit), logit], dim=1)
        first_class = list(map(normalise_class_name, self.settings.classes[:1]))
        return logits.flip(1) if first_class and first_class == self._get_head_classes() else logits

    def _call_model(self, pixel_values: Tensor, **inputs: Tensor) -> Any:
        assert isinstance(self.encoder, TransformersEncoder)
        return self.encoder.call_module(self.encoder.model, pixel_values, **inputs)

    def _get_head_classes(self) -> list[str]:
        names = self.encoder.model.config.id2label if isinstance(self.encoder, TransformersEncoder) else None
        return [normalise_class_name(name) for _, name in sorted((names or {}).items())]

    def _classify_with_head(self, inputs: Tensor) -> Tensor:
        """The head's logits, permuted to the data set's class order if both have the same set of classes."""
        model = self.encoder.model
        if next(iter(inspect.signature(model.forward).parameters)) == "input_ids":
            raise TvaError(f"{type(model).__name__} requires input_ids, so it does not classify pixels alone")
        if (logits := self._call_model(inputs).get("logits")) is None:
            raise TvaError(f"{type(model).__name__} is a backbone without a classifier")
        # VideoPrism's logits have a token axis of length 1.
        logits = logits.flatten(1)
        is_multi_label = getattr(model.config, "problem_type", None) == "multi_label_classification"
        if is_multi_label and logits.shape[1] > 1 and not self.settings.multi_label:
            raise TvaError(f"the problem_type of {type(model).__name__} is multi-label: set `multi_label: true`")
        actual, expected = self._get_head_classes(), list(map(normalise_class_name, self.settings.classes))
        is_permuted = actual != expected and sorted(actual) == sorted(expected)
        return logits[:, list(map(actual.index, expected))] if is_permuted else logits

    def _classify_zero_shot(self, clips: Tensor) -> Tensor:
        self.prompts = self.prompts or self._encode_prompts()
        if self.encoder.clip_frames > 1:
            return self._call_model(clips, **self.prompts).logits_per_video
        return self._call_model(clips.flatten(0, 1), **self.prompts).logits_per_image

    def _encode_prompts(self) -> dict[str, Tensor]:
        """Tokenise the class prompts, run the text tower once, and replace its `forward` with the cached output."""
        import transformers

        model, names = self.encoder.model, self.settings.classes
        if len(names) < 2:
            raise TvaError(f"a zero-shot model needs two or more `classes`; got {list(names)}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path, local_files_only=True)
        texts = [self.settings.prompt.replace("{}", format_class_name(name)) for name in names]
        # SigLIP reads its last token, and was trained with full padding.
        padding = "max_length" if model.config.model_type.startswith("siglip") else True
        prompts = dict(tokenizer(texts, padding=padding, truncation=True, return_tensors="pt").to(model.device))
        if len(prompts["input_ids"].unique(dim=0)) < len(names):
            raise TvaError(f"the victim's tokenizer maps different `classes` to the same tokens: {list(names)}")
        text_output = model.text_model(**prompts)
        model.text_model.forward = lambda *_, **__: text_output
        return prompts


def format_class_name(name: str) -> str:
    """`JumpingJack` and `jumping_jack` are `jumping jack`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


build = PublishedClassifier
