"""Seeded synthetic signals, and synthetic result rows of attack detectors."""

import numpy as np
from synthetic_results import make_classification_outcome, make_result_rows

from tva.defences.signals import Signals
from tva.metrics.detector_scores import DetectorScores


def make_sequences(count=60, length=8, drift=0.05, sensitivity=0.1, seed=0):
    """Each sequence is a random point plus noise of scale `drift`. The two ensemble members have the clean scale."""
    random = np.random.default_rng(seed)

    def sample_embeddings(scale, *members):
        centres = random.normal(size=(count, 1, *members, 16))
        points = centres + scale * random.normal(size=(count, length, *members, 16))
        return points / np.linalg.norm(points, axis=-1, keepdims=True)

    embeddings = sample_embeddings(drift)
    return Signals(embeddings, sensitivity * random.normal(1, 0.1, (count, length, 2)), sample_embeddings(0.05, 2))


def make_attack_detection_rows(separations, detectors=("drift",), lengths=(10,), injected=(1.0,), seeds=(0,)):
    """20 videos of 3 sequences. An attack succeeds on the first ten, and adds separation * fraction to scores."""
    random, videos = np.random.default_rng(0), np.repeat([f"v{index:03}" for index in range(20)], 3)
    separations = {"noise": 0} | separations
    conditions = [("clean", "", None, 0), ("clean", "scene-cuts", None, 1)]
    conditions += [
        (name, "", fraction, fraction * shift) for name, shift in separations.items() for fraction in injected
    ]
    outcomes = [
        make_classification_outcome(
            attack, {"net": [attack in ("clean", "noise") or index >= 10 for index in range(20)]}, seed
        )
        for attack in ("clean", *separations)
        for seed in seeds
    ]

    def sample_scores():
        return [
            DetectorScores(detector, length, attack, nuisance, fraction, 2.0, videos, random.normal(shift, 1, 60))
            for detector in detectors
            for length in lengths
            for attack, nuisance, fraction, shift in conditions
        ]

    return make_result_rows(outcomes, detector_outputs={seed: (sample_scores(), {}) for seed in seeds}, baseline=None)
