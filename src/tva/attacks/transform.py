"""The base class of an attack's transforms."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from torch import Tensor

from tva.encoders.base import Encoder


class Transform:
    """Modifies the encoder's input, its forward pass, or the gradient. A subclass overrides the hooks that it needs.

    One instance is created per batch, of `shape` [batch, frames, height, width, 3]. A long clip is processed in spans
    of frames, some of them twice, so all random sampling belongs in `draw`, and clip i must use only `randoms[i]`.
    """

    def __init__(
        self, settings: Any, encoder: Encoder, shape: Sequence[int], randoms: Sequence[np.random.Generator]
    ) -> None:
        self.settings, self.encoder, self.randoms = settings, encoder, randoms
        self.frames, self.height, self.width = shape[1:4]

    def observing(self, span: slice) -> AbstractContextManager[None]:
        """Return a context that is active during the forward pass of each clean span, which runs once, in order."""
        return nullcontext()

    def draw(self, copy: int) -> None:
        """Sample the random parameters of the next pass. `copy` is in `range(settings.copies)`."""

    def sources(self, span: slice) -> slice:
        """Return the input frames that `pixels` needs for the output frames `span`, if it mixes frames in time."""
        return span

    def pixels(self, pixels: Tensor, span: slice) -> Tensor:
        """Map the frames `sources(span)` to `span`, differentiably: float [batch, frames, height, width, 3], 0-255."""
        return pixels

    def altering(self, span: slice) -> AbstractContextManager[None]:
        """Return a context that is active during the forward pass of the perturbed frames."""
        return nullcontext()

    def learnt(self) -> list[Tensor]:
        """Return the transform's learnable tensors, whose `grad` this pass must compute."""
        return []

    def gradient(self, gradient: Tensor) -> Tensor:
        """Transform the gradient with respect to the pixels, independently for each frame."""
        return gradient
