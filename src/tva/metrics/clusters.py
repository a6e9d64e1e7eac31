"""The independent sampling units of a data set, and the estimators that sum over them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tva.metrics.estimate import Estimate, Kind, get_bessel_factor

RESAMPLE_COUNT = 1000


class VideoClusters:
    """Each video is a cluster, except that videos with the same value in `identities` form one."""

    def __init__(self, videos: Iterable[str], identities: Mapping[str, int | None] | None = None) -> None:
        indices: dict[str | int | None, int] = {}
        self._indices = {
            video: indices.setdefault(identities[video] if identities else video, len(indices))
            for video in sorted(set(videos))
        }
        self.count = len(indices)

    def get_indices(self, videos: Iterable[str]) -> np.ndarray:
        return np.array([self._indices[video] for video in videos], int)

    def get_resample_counts(self, videos: Iterable[str]) -> np.ndarray:
        """Return how often each video is in each bootstrap resample, [videos, resamples]. The resamples are seeded."""
        return self._resample_counts[self.get_indices(videos)]

    @cached_property
    def _resample_counts(self) -> np.ndarray:
        probabilities = np.full(self.count, 1 / self.count)
        return np.random.default_rng(0).multinomial(self.count, probabilities, RESAMPLE_COUNT).T.astype(np.float32)

    def compute_weights(self, videos: Sequence[str]) -> np.ndarray:
        """Return each cluster's fraction of the observations, given the video of each observation."""
        return np.bincount(self.get_indices(videos), minlength=self.count) / max(len(videos), 1)

    def estimate_mean(self, values: Mapping[str, float], kind: Kind) -> Estimate:
        """Estimate the mean of one value per video, which is undefined if there is none."""
        videos = sorted(values)
        return self.estimate_pooled_mean(videos, [values[video] for video in videos], kind)

    def estimate_pooled_mean(self, videos: Sequence[str], values: ArrayLike, kind: Kind) -> Estimate:
        """Estimate the mean of `values`, where `videos` has the video of each and may repeat."""
        observations = np.asarray(values, float)
        with np.errstate(invalid="ignore"):
            mean = float(observations.sum() / len(observations))
            return self.estimate_from_residuals(mean, videos, observations - mean, kind)

    def estimate_from_residuals(
        self, value: float, videos: Sequence[str], residuals: np.ndarray, kind: Kind
    ) -> Estimate:
        """Linearise an estimator whose error is the mean of `residuals`. `videos` has the video of each residual."""
        weights = self.compute_weights(videos)
        deviations = np.bincount(self.get_indices(videos), residuals / len(videos), self.count)
        return Estimate(value, kind, deviations * get_bessel_factor(weights), weights, frozenset(videos))
