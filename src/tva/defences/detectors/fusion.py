"""Logistic regression on the scores of `drift` and `ensemble`."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from tva.defences.detector import TINY, Detector, Examples
from tva.defences.detectors.drift import Drift
from tva.defences.detectors.ensemble import Ensemble
from tva.defences.signals import Signals

MEMBERS = (Drift, Ensemble)


class Fusion(Detector):
    def fit(self, examples: Examples) -> None:
        members = [member() for member in MEMBERS]
        for member in members:
            member.fit(examples)
        self.state = {"members": [member.state for member in members]}
        batches, labels = examples.labelled()
        scores = np.concatenate([self._compute_member_scores(batch) for batch in batches])
        scales = scores.std(0) + TINY
        model = LogisticRegression(class_weight="balanced").fit(scores / scales, labels)
        self.state |= {"weights": (model.coef_[0] / scales).tolist(), "bias": float(model.intercept_[0])}

    def score(self, sequences: Signals) -> np.ndarray:
        """Return the log odds, because probabilities would round to 1 and tie."""
        return self._compute_member_scores(sequences) @ self.state["weights"] + self.state["bias"]

    def _compute_member_scores(self, sequences: Signals) -> np.ndarray:
        members = (member(state) for member, state in zip(MEMBERS, self.state["members"], strict=True))
        return np.stack([member.score(sequences) for member in members], axis=1)


build = Fusion
