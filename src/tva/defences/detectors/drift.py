"""The article's detector: a weighted sum of the mean, the maximum and the variance of a sequence's drift."""

from itertools import product

import numpy as np
from sklearn.metrics import roc_auc_score

from tva.defences.detector import TINY, Detector, Examples
from tva.defences.signals import Signals

GRID_STEPS = 6
# A grid on the simplex of three weights. The most uniform points come first, and so win ties.
GRID = sorted((point for point in product(range(GRID_STEPS + 1), repeat=3) if sum(point) == GRID_STEPS), key=np.var)


def compute_statistics(sequences: Signals) -> np.ndarray:
    drift = sequences.drift
    return np.stack([drift.mean(1), drift.max(1), drift.var(1)], axis=1)


class Drift(Detector):
    def fit(self, examples: Examples) -> None:
        """Each statistic is in units of its clean mean. Without attacked sequences, the weights are equal."""
        clean_means = compute_statistics(examples.clean).mean(0) + TINY
        candidates = [np.array(point) / GRID_STEPS / clean_means for point in GRID]
        weights = candidates[0]
        if examples.attacked is not None:
            batches, labels = examples.labelled()
            values = np.concatenate([compute_statistics(batch) for batch in batches])
            weights = max(candidates, key=lambda candidate: roc_auc_score(labels, values @ candidate))
        self.state = {"weights": weights.tolist()}

    def score(self, sequences: Signals) -> np.ndarray:
        return compute_statistics(sequences) @ self.state["weights"]


build = Drift
