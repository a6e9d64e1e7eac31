"""The interface of a victim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from tva.datasets.manifest import Sample
from tva.encoders.base import Encoder


@dataclass(frozen=True)
class Example:
    sample: Sample
    times: np.ndarray
    """The timestamp of each sampled frame in seconds, relative to the video's first frame."""
    load: Callable[[], np.ndarray]
    """Reads uint8 frames [frames, height, width, 3] (perhaps memory-mapped) or, for a victim on a frozen backbone,
    that backbone's float32 embeddings [steps, width]."""


class Victim(nn.Module):
    """A model under attack, created by `build(settings, classes, width, encoder)`.

    `classes` is the class count and `width` the backbone's embedding width. `encoder` is None if the backbone is
    frozen, as such victims share its stored embeddings. All weights are stored after training, except those under the
    attribute `encoder`. A classifier's `forward` maps a batch of its inputs to logits.
    """

    def fit(self, examples: Sequence[Example], resume: Path) -> dict[str, float]:
        """Train and return metrics. Progress is saved to the file `resume`, from which an interrupted job resumes."""
        raise NotImplementedError

    def load_checkpoint(self, path: Path, load_encoder: Callable[[], Encoder] | None = None) -> None:
        """Load published weights instead of training, for kinds whose settings have a `checkpoint`.

        `load_encoder` lets a victim on a frozen backbone compare the checkpoint's backbone with the configured one.
        """
        raise NotImplementedError

    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """For each example, logits [classes], or detections [count, 4] as start (s), end (s), score and class."""
        raise NotImplementedError
