"""Point estimates with their sampling error. They share one index of clusters, so means and differences are paired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

type Kind = Literal["mean", "correlation", "rate", "rate_difference", "map", "map_difference"]


@dataclass(frozen=True)
class Estimate:
    value: float
    """NaN where the metric is undefined."""
    kind: Kind
    """Selects the method of the confidence interval."""
    deviations: np.ndarray
    """Terms whose squares sum to the variance of `value`: one per cluster, or for mAP one per bootstrap resample."""
    weights: np.ndarray
    """Each cluster's weight in `value`. All are zero for a constant, which has no confidence interval."""
    videos: frozenset[str]
    questions: frozenset[str] = frozenset()
    """The questions that are counted, if the unit is not the video."""
    resolution: float = 1
    """How much one observation can change a cluster's score: 1 for a rate, and one segment's fraction for mAP."""
    bias: float = 0
    """The bootstrap estimate of the bias of mAP."""
    threshold_margins: tuple[float, ...] | None = None
    """For a point of an ROC curve: how far `value` falls and rises at the confidence limits of its threshold."""

    @property
    def count(self) -> int:
        return len(self.questions or self.videos)

    def __sub__(self, other: Estimate) -> Estimate:
        """Return the paired difference of two rates or two mAP values."""
        return replace(
            average_estimates([self, other]),
            value=self.value - other.value,
            kind="map_difference" if self.kind == "map" else "rate_difference",
            deviations=self.deviations - other.deviations,
            bias=self.bias - other.bias,
        )


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    if len(estimates) == 1:
        return estimates[0]
    count = len(estimates)
    margins = [estimate.threshold_margins for estimate in estimates if estimate.threshold_margins]
    return Estimate(
        value=float(np.mean([estimate.value for estimate in estimates])),
        kind=estimates[0].kind,
        deviations=np.add.reduce([estimate.deviations for estimate in estimates]) / count,
        weights=np.add.reduce([estimate.weights for estimate in estimates]) / count,
        videos=frozenset().union(*(estimate.videos for estimate in estimates)),
        questions=frozenset().union(*(estimate.questions for estimate in estimates)),
        resolution=sum(estimate.resolution for estimate in estimates) / count,
        bias=sum(estimate.bias for estimate in estimates) / count,
        threshold_margins=tuple(np.mean(margins, axis=0)) if margins else None,
    )


def get_bessel_factor(weights: np.ndarray) -> float:
    """Return the factor on deviations that makes their variance unbiased, given the clusters' `weights`."""
    cluster_count = int(np.count_nonzero(weights))
    return (cluster_count / max(cluster_count - 1, 1)) ** 0.5
