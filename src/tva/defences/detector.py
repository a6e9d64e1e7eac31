"""The base class of attack detectors, with threshold selection."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from tva.defences.signals import Signals

TINY = 1e-6


class Examples(NamedTuple):
    """The training sequences."""

    clean: Signals
    disturbed: list[Signals]
    """The clean sequences under each benign corruption."""
    attacked: Signals | None
    false_alarms: float
    """The target false positive rate of a threshold that is set without attacked sequences."""

    def labelled(self) -> tuple[list[Signals], np.ndarray]:
        """Return the clean batch and the attacked batch, and one label per sequence: True if attacked."""
        assert self.attacked is not None
        return [self.clean, self.attacked], np.repeat([False, True], [self.clean.size, self.attacked.size])


class Detector:
    """Scores sequences, higher if attacked. Fitted parameters go in `state`, as JSON-serialisable values."""

    shortest = 2
    """The minimum sequence length, in time steps."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self.state = state or {}

    def fit(self, examples: Examples) -> None:
        raise NotImplementedError

    def score(self, sequences: Signals) -> np.ndarray:
        raise NotImplementedError

    def threshold(self, examples: Examples) -> float:
        """Return the score above which a sequence is flagged. With attacked sequences, it maximises Youden's J."""
        if examples.attacked is None:
            return estimate_upper_quantile(self.score(examples.clean), examples.false_alarms)
        batches, labels = examples.labelled()
        scores = np.concatenate([self.score(batch) for batch in batches])
        false_positive_rates, true_positive_rates, thresholds = roc_curve(labels, scores, drop_intermediate=False)
        best_index = 1 + int(np.argmax((true_positive_rates - false_positive_rates)[1:]))
        # The midpoint between this score and the next lower one maximises the margin.
        return float(thresholds[best_index : best_index + 2].mean())


def estimate_upper_quantile(scores: np.ndarray, tail_probability: float) -> float:
    """Estimate the `1 - tail_probability` quantile. A small sample underestimates it, so a normal fit bounds it."""
    normal_quantile = scores.mean() + NormalDist().inv_cdf(1 - tail_probability) * scores.std()
    return float(max(normal_quantile, np.quantile(scores, 1 - tail_probability)))
