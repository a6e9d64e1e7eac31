"""Ensemble disagreement. Embedding spaces differ, so encoders are compared by their distances between frames."""

import numpy as np

from tva.defences.detector import TINY, Detector, Examples
from tva.defences.signals import Signals


def compute_log_distances(sequences: Signals) -> np.ndarray:
    """Return the log distance between each pair of time steps, [sequences, pairs, encoders]."""
    first, second = np.triu_indices(sequences.embeddings.shape[1], 1)
    embeddings = [sequences.embeddings, *np.moveaxis(sequences.ensemble, 2, 0)]
    cosines = np.stack([(array.astype(float) @ array.mT)[:, first, second] for array in embeddings], axis=2)
    return np.log((2 - 2 * cosines).clip(TINY)) / 2


class Ensemble(Detector):
    def fit(self, examples: Examples) -> None:
        self.state = {"typical": compute_log_distances(examples.clean).mean((0, 1)).tolist()}

    def score(self, sequences: Signals) -> np.ndarray:
        return (compute_log_distances(sequences) - self.state["typical"]).std(2).mean(1)


build = Ensemble
