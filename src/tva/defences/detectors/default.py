"""The default detector. Embeddings of attacked frames are sensitive to test-time transforms, even if drift is low."""

import numpy as np

from tva.defences.detector import TINY, Detector, Examples, estimate_upper_quantile
from tva.defences.signals import Signals


def compute_statistics(sequences: Signals) -> np.ndarray:
    """Return [statistics, sequences]. Maxima detect a few attacked frames; the median drift is robust to cuts."""
    sensitivity, drift = sequences.sensitivity, sequences.drift
    median_drift = [np.median(drift, 1)] if drift.size else []
    return np.array([*sensitivity.mean(1).T, *sensitivity.max(1).T, *median_drift])


class Default(Detector):
    """The maximum of several statistics, each scaled so that 0 is its clean mean and 1 its limit on benign video.

    It is fitted without attacked sequences, so it cannot overfit to one attack.
    """

    shortest = 1

    def fit(self, examples: Examples) -> None:
        benign = [compute_statistics(batch) for batch in (examples.clean, *examples.disturbed)]
        rate = examples.false_alarms / len(benign[0])
        limits = np.max([[estimate_upper_quantile(values, rate) for values in batch] for batch in benign], axis=0)
        means = benign[0].mean(1)
        self.state = {"typical": means.tolist(), "room": (limits - means + TINY).tolist()}

    def score(self, sequences: Signals) -> np.ndarray:
        return ((compute_statistics(sequences).T - self.state["typical"]) / self.state["room"]).max(1)

    def threshold(self, examples: Examples) -> float:
        return 1.0


build = Default
