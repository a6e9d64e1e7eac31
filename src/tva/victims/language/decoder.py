"""A causal language model that takes a clip as one sequence of input embeddings, between two text segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tva.victims.language.base import Prompt
from tva.victims.language.batching import BatchedModel

PLACEHOLDER_ID = -1

type Clip = tuple[Tensor, np.ndarray]


class Decoder(BatchedModel[Clip]):
    """A subclass implements `encode` and `template`; `model` is a transformers causal language model."""

    def encode(self, frames: np.ndarray, times: np.ndarray) -> Tensor:
        """The clip as [tokens, width] inputs of the language model. Called once per clip, without gradients."""
        raise NotImplementedError

    def template(self, prompt: Prompt, times: np.ndarray) -> tuple[str, str]:
        """The text before the clip, and the text after it, which ends with `prompt.reply_start`.

        Continuations are scored as part of `reply_start`, so put before it the space that the model expects there.
        """
        raise NotImplementedError

    def tokenize(self, text: str, first: bool) -> list[int]:
        """The ids of the text before the clip (`first`), or after it."""
        return self.tokenizer(text, add_special_tokens=first).input_ids

    def prepare_clip(self, frames: np.ndarray, times: np.ndarray) -> Clip:
        return self.encode(frames, times), times

    def build_token_ids(self, clip: Clip, prompt: Prompt) -> list[int]:
        tokens, times = clip
        before, after = self.template(prompt, times)
        return self.tokenize(before, first=True) + [PLACEHOLDER_ID] * len(tokens) + self.tokenize(after, first=False)

    def build_inputs(self, clips: Sequence[Clip], ids: Tensor) -> dict[str, Any]:
        embeddings = self.model.get_input_embeddings()(ids.clamp(min=0))
        embeddings[ids == PLACEHOLDER_ID] = torch.cat([tokens for tokens, _ in clips]).to(embeddings)
        return {"inputs_embeds": embeddings}
