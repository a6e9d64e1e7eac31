"""A face verifier: two clips show one person if their mean embeddings lie within a threshold."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import pdist
from sklearn.preprocessing import normalize
from torch import nn

from tva.encoders.base import Encoder
from tva.errors import TvaError
from tva.study.verifier import Verifier
from tva.victims.base import Example, Victim


class FaceVerifier(Victim):
    def __init__(self, settings: Verifier, classes: int, width: int, encoder: Encoder | None) -> None:
        super().__init__()
        self.settings = settings
        self.threshold = nn.Buffer(torch.ones(()))

    def fit(self, examples: Sequence[Example], resume: Path) -> dict[str, float]:
        """Set the threshold to the `false_matches` quantile of the impostor pairs' distances."""
        distances = pdist(_compute_templates(examples))
        is_impostor = pdist([[example.sample.label] for example in examples]) > 0
        if not (is_impostor.any() and distances[is_impostor].any()):
            raise TvaError("a verifier needs training clips of at least two people with different embeddings")
        fitted_threshold = np.quantile(distances[is_impostor], self.settings.false_matches)
        self.threshold.fill_(self.settings.threshold or fitted_threshold)
        return {"threshold": float(self.threshold)}

    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Each clip's template, scaled so that two match if they lie less than 1 apart."""
        return list(_compute_templates(examples) / float(self.threshold))


def _compute_templates(examples: Sequence[Example]) -> np.ndarray:
    return normalize([normalize(example.load()).mean(0) for example in examples])


build = FaceVerifier
