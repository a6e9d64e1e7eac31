"""The input of scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tva.datasets.manifest import Sample
from tva.names import UNDEFENDED


@dataclass
class Outcome:
    """One attack or control with one seed on one data set, under one random replicate of one defence."""

    attack: str
    seed: int
    settings: dict[str, Any]
    """The attack's settings, and its `passes` per clip if they are to be reported; empty for "clean" and "blank"."""
    samples: list[Sample]
    expected_count: int
    """The sample count, including skipped samples."""
    predictions: dict[str, list[np.ndarray]]
    """For each victim and sample: logits, detections, a face template, or each question's option (-1 if unparsed)."""
    metrics: dict[str, list[float]]
    """For each sample: max_linf, psnr, ssim and seconds; empty for "clean" and "blank"."""
    cosines: dict[str, dict[str, float]]
    """For each victim and sample id, the cosine between the surrogate's gradient and the victim's."""
    expected_by_task: dict[str, int] = field(default_factory=dict)
    """Each task's question count, including skipped samples."""
    defence: str = UNDEFENDED
    draw: int = 0
    multi_label_victims: Sequence[str] = ()
    """Classifiers whose prediction is the set of classes with a positive logit."""

    @property
    def ids(self) -> list[str]:
        return [sample.id for sample in self.samples]
