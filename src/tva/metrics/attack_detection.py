"""Metrics of attack detectors. Sequences are scored, and those of one video form a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tva.metrics.clusters import VideoClusters
from tva.metrics.detector_scores import DetectorScores, EmbeddingShifts
from tva.metrics.estimate import Estimate, average_estimates, get_bessel_factor
from tva.metrics.key import Key
from tva.metrics.roc import estimate_auc, estimate_true_positive_rate
from tva.names import CLEAN

FALSE_POSITIVE_RATES = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)


def estimate_metrics(
    conditions: Sequence[DetectorScores], seed: int, clusters: VideoClusters
) -> Iterator[tuple[Key, Estimate]]:
    clean_conditions = {
        (condition.detector, condition.length): condition
        for condition in conditions
        if condition.attack == CLEAN and not condition.nuisance
    }
    for condition in conditions:
        key = Key(condition.attack, seed, "", "", defence=condition.detector, length=condition.length)
        key = key._replace(nuisance=condition.nuisance, injected=condition.injected)
        videos = condition.videos.tolist()
        positive_rate = clusters.estimate_pooled_mean(videos, condition.scores > condition.threshold, "rate")
        if condition.attack == CLEAN:
            yield key._replace(metric="false_alarms"), positive_rate
            continue
        clean = clean_conditions[condition.detector, condition.length]
        errors = clusters.estimate_pooled_mean(clean.videos.tolist(), clean.scores > clean.threshold, "rate")
        true_negative_rate = replace(errors, value=1 - errors.value, deviations=-errors.deviations)
        yield key._replace(metric="auc"), estimate_auc(clean.scores, condition.scores, videos, clusters)
        yield key._replace(metric="recall"), positive_rate
        yield key._replace(metric="detector_accuracy"), average_estimates([positive_rate, true_negative_rate])
        for rate in FALSE_POSITIVE_RATES:
            estimate = estimate_true_positive_rate(clean.scores, condition.scores, videos, clusters, rate)
            yield key._replace(metric="detection_rate", false_alarm_rate=rate), estimate


def estimate_correlations(
    shifts: EmbeddingShifts, seed: int, clusters: VideoClusters
) -> Iterator[tuple[Key, Estimate]]:
    for attack, videos in shifts.items():
        yield Key(attack, seed, "", "shift_correlation", defence="ensemble"), _estimate_correlation(videos, clusters)


def _estimate_correlation(shifts: Mapping[str, np.ndarray], clusters: VideoClusters) -> Estimate:
    """Estimate Pearson's correlation over all time steps, averaged over pairs of encoders, with the jackknife."""
    with_intercept = [np.column_stack([np.ones(len(steps)), steps]) for steps in shifts.values()]
    video_moments = np.array([steps.T @ steps for steps in with_intercept])
    # Row 0 stays zero, so that it gives the full sample. Each other row leaves out one cluster.
    omitted = np.zeros((1 + clusters.count, *video_moments.shape[1:]))
    np.add.at(omitted, 1 + clusters.get_indices(shifts), video_moments)
    moments = video_moments.sum(0) - omitted
    first, second = np.triu_indices(moments.shape[1] - 1, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        moments /= moments[:, :1, :1]
        covariances = moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]
        scales = np.sqrt(covariances[:, first, first] * covariances[:, second, second])
        values = (covariances[:, first, second] / scales).mean(1)
        weights = clusters.compute_weights(list(shifts))
        deviations = (values[0] - values[1:]) / get_bessel_factor(weights)
    return Estimate(float(values[0]), "correlation", deviations, weights, frozenset(shifts))
