"""The ROC curve and its area, with the sampling error of scores that are clustered by video."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tva.metrics.clusters import VideoClusters
from tva.metrics.estimate import Estimate
from tva.metrics.intervals import Z, compute_effective_size

TAIL_QUANTILE = 0.75


def estimate_auc(clean: np.ndarray, attacked: np.ndarray, videos: Sequence[str], clusters: VideoClusters) -> Estimate:
    """`clean` and `attacked` score the same sequences. The variance is DeLong's, clustered as by Obuchowski."""
    attacked_placements, clean_placements = _compute_placements(attacked, clean), _compute_placements(clean, attacked)
    auc = round(float(attacked_placements.mean()), 12)
    return clusters.estimate_from_residuals(auc, videos, attacked_placements + 1 - clean_placements - 2 * auc, "rate")


def estimate_true_positive_rate(
    clean: np.ndarray, attacked: np.ndarray, videos: Sequence[str], clusters: VideoClusters, false_positive_rate: float
) -> Estimate:
    """Use the lowest threshold that stays within `false_positive_rate`, without interpolation."""
    descending = np.sort(clean)[::-1]

    def find_threshold(rate: float) -> float:
        index = math.floor((rate + 1e-9) * len(descending))
        return descending[index] if index < len(descending) else -math.inf

    threshold = find_threshold(false_positive_rate)
    estimate = clusters.estimate_pooled_mean(videos, attacked > threshold, "rate")
    # The threshold is a sample quantile. Its confidence limits are Woodruff's.
    size = compute_effective_size(clusters.estimate_pooled_mean(videos, clean > threshold, "rate"))
    margin = Z * math.sqrt(false_positive_rate * (1 - false_positive_rate) / size)
    low_threshold = find_threshold(false_positive_rate + margin + 1 / size)
    if false_positive_rate > margin:
        high_threshold = find_threshold(false_positive_rate - margin)
    else:
        high_threshold = _extrapolate_threshold(clean, false_positive_rate * size)
    value = round(estimate.value, 12)
    margins = value - float(np.mean(attacked > high_threshold)), float(np.mean(attacked > low_threshold)) - value
    return replace(estimate, value=value, threshold_margins=margins)


def _compute_placements(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the fraction of `reference` below each score. A tie counts half."""
    ascending = np.sort(reference)
    return (
        (np.searchsorted(ascending, scores, "left") + np.searchsorted(ascending, scores, "right")) / 2 / len(reference)
    )


def _extrapolate_threshold(clean: np.ndarray, expected_count: float) -> float:
    """Return the upper limit of a threshold that only `expected_count` clean scores exceed, for an exponential tail."""
    if not expected_count:
        return math.inf
    tail_start = np.quantile(clean, TAIL_QUANTILE, method="lower")
    excesses = clean[clean > tail_start] - tail_start
    # The predictive quantile, which allows for the error in the tail's scale. It has a Lomax distribution.
    return clean.max() + excesses.sum() * ((Z**2 / expected_count) ** (1 / max(len(excesses), 1)) - 1)
