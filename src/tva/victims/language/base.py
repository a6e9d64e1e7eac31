"""The interface of a video language model. It imports no torch, as a model may be behind an endpoint."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Prompt:
    text: str
    """The user's turn, which follows the video."""
    system: str = ""
    """The benchmark's instruction, for models that take a system text."""
    reply_start: str = ""
    """The forced prefix of the reply."""
    continuations: tuple[str, ...] = ()
    """For the likelihood protocols, the candidates that may follow `reply_start`."""


@dataclass(frozen=True)
class Conversation:
    """One clip, and all prompts about it."""

    frames: np.ndarray
    """uint8 [frames, height, width, 3]. Resizing and normalising them is the model's job."""
    times: np.ndarray
    """The timestamp of each frame in seconds."""
    prompts: tuple[Prompt, ...]


class LanguageModel:
    """Created by `build(settings, paths, device, precision)`.

    `paths` maps each `Weights` field of `settings` to a local directory or file; `device` and `precision` are the
    config's values. Both methods are lazy, preserve the order, batch prompts, and encode each clip once.
    """

    def generate(self, conversations: Iterable[Conversation]) -> Iterator[list[str]]:
        """For each conversation, the greedy reply to each prompt, without its `reply_start`."""
        raise NotImplementedError

    def likelihoods(self, conversations: Iterable[Conversation]) -> Iterator[list[list[float]]]:
        """For each conversation, prompt and continuation, the mean log-probability of its tokens."""
        raise NotImplementedError
