"""mAP on bootstrap resamples of the videos. Matching is within a video, so nothing is matched or sorted again."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from tva.metrics.clusters import VideoClusters
from tva.metrics.detection import Ranking, compute_map_by_threshold, sum_precisions
from tva.metrics.estimate import Estimate, get_bessel_factor

# mAP is biased upward when classes have few segments, by roughly n ** -0.5 for n videos. A resample has 63.2% of the
# distinct videos, so it adds only 0.632 ** -0.5 - 1, or about a quarter, to that bias.
BIAS_FACTOR = 4


def estimate_map(rankings: Sequence[Ranking], videos: Sequence[str], clusters: VideoClusters) -> list[Estimate]:
    """Return an estimate for each tIoU threshold. `videos` has the id of each video index in `rankings`."""
    segment_videos = [videos[index] for ranking in rankings for index in ranking.truth_videos]
    weights = clusters.compute_weights(segment_videos)
    resolution = 1 / (len(segment_videos) * float(weights @ weights))
    resampled = compute_resampled_map(rankings, clusters.get_resample_counts(videos))
    means, defined_count = np.nanmean(resampled, axis=1), np.isfinite(resampled[0]).sum()
    deviations = np.nan_to_num(resampled - means[:, None]) * get_bessel_factor(weights) / np.sqrt(defined_count)
    return [
        Estimate(
            value, "map", row, weights, frozenset(videos), resolution=resolution, bias=BIAS_FACTOR * (mean - value)
        )
        for value, row, mean in zip(compute_map_by_threshold(rankings).tolist(), deviations, means, strict=True)
    ]


def compute_resampled_map(rankings: Sequence[Ranking], counts: np.ndarray) -> np.ndarray:
    """Return mAP [thresholds, resamples], where video v occurs `counts[v, r]` times in resample r.

    Each resample averages over the classes that it contains; one with no ground truth gives NaN.
    """
    counts = np.ascontiguousarray(counts, np.float32)
    totals = np.zeros((len(rankings[0].true_positives), counts.shape[1]))
    class_counts = np.zeros(counts.shape[1])
    for ranking in rankings:
        segment_counts = counts[ranking.truth_videos].sum(0)
        class_counts += segment_counts > 0
        indices = np.flatnonzero(ranking.true_positives.any(0))
        if len(indices):
            ranks = _compute_ranks(ranking.videos, indices, counts)
            for total, mask in zip(totals, ranking.true_positives[:, indices], strict=True):
                precision_sums = sum_precisions(counts[ranking.videos[indices[mask]]], ranks[mask])
                total += precision_sums / np.maximum(segment_counts, 1)
    return totals / np.where(class_counts, class_counts, np.nan)


def _compute_ranks(videos: np.ndarray, indices: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the ranks [indices, resamples] of the detections at `indices`, from per-video counts between them."""
    stop = indices[-1] + 1
    increments = sparse.csr_array(
        (np.ones(stop, np.float32), videos[:stop].copy(), np.r_[0, indices + 1]), shape=(len(indices), len(counts))
    )
    increments.sum_duplicates()
    return (increments @ counts).cumsum(0)
