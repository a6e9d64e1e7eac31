"""The input features of attack detectors, for one video or for a batch of sequences."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tva.compute.spans import split_windows


class Signals(NamedTuple):
    """The arrays share their leading axes: [steps] for a video, and [sequences, steps] for a batch."""

    embeddings: np.ndarray
    """[..., width], of unit length."""
    sensitivity: np.ndarray
    """[..., probes]: the distance by which each test-time transform moves the embedding."""
    ensemble: np.ndarray
    """[..., other encoders, width]: their embeddings, of unit length, padded with zeros to one width."""

    @property
    def size(self) -> int:
        return len(self.embeddings)

    @property
    def drift(self) -> np.ndarray:
        """The distance between consecutive embeddings, [..., steps - 1]."""
        return np.linalg.norm(np.diff(self.embeddings, axis=-2), axis=-1)

    def compute_shifts(self, clean: Signals) -> np.ndarray:
        """Return the distance to the embeddings of `clean`, [steps, encoders]."""
        differences = self.embeddings - clean.embeddings, self.ensemble - clean.ensemble
        return np.column_stack([np.linalg.norm(difference, axis=-1) for difference in differences])

    def split_sequences(self, length: int) -> Signals:
        """Split a video into sequences with 50% overlap. A video shorter than `length` gives an empty batch."""
        starts = [window.start for window in split_windows(self.size, length) if window.stop <= self.size]
        return Signals(*(array[np.add.outer(np.array(starts, int), np.arange(length))] for array in self))

    def inject_attack(self, attacked: Signals, fraction: float, random: np.random.Generator) -> Signals:
        """Return a copy in which `fraction` of each sequence's steps, and at least one, come from `attacked`."""
        count, length = self.embeddings.shape[:2]
        mask = random.random((count, length)).argsort(1) < max(1, round(fraction * length))
        mixed = Signals(*(array.copy() for array in self))
        for array, source in zip(mixed, attacked, strict=True):
            array[mask] = source[mask]
        return mixed


def concatenate_signals(chunks: Iterable[Signals]) -> Signals:
    return Signals(*map(np.concatenate, zip(*chunks, strict=True)))
