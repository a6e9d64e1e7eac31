"""95% confidence intervals. `benchmarks/interval_coverage.py` measures the coverage of each method."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from tva.metrics.estimate import Estimate

ALPHA = 0.05
Z = float(special.ndtri(1 - ALPHA / 2))

type Method = Literal["wilson", "bonett-price", "mover", "t", "bootstrap", ""]
type Limits = tuple[float, float]


class Interval(NamedTuple):
    low: float
    high: float
    method: Method


UNDEFINED = Interval(math.nan, math.nan, "")


def compute_interval(estimate: Estimate) -> Interval:
    value, kind = estimate.value, estimate.kind
    if not (math.isfinite(value) and estimate.weights.any()):
        return UNDEFINED
    method: Method
    if kind in ("mean", "correlation"):
        if np.count_nonzero(estimate.weights) < 2 or not np.isfinite(estimate.deviations).all():
            return UNDEFINED
        low, high = _compute_t_limits(estimate) if kind == "mean" else _compute_fisher_limits(estimate)
        return Interval(min(low, value), max(high, value), "t")
    if kind in ("rate", "map"):
        low, high = _compute_wilson_limits(value, compute_effective_size(estimate))
        minimum, method = 0, "wilson"
    else:
        low, high = _compute_bonett_price_limits(estimate)
        minimum, method = -1, "bonett-price"
    if estimate.threshold_margins:
        # The method of variance estimates recovery (MOVER) adds two sources of error in quadrature.
        fall, rise = estimate.threshold_margins
        low, high, method = value - math.hypot(value - low, fall), value + math.hypot(high - value, rise), "mover"
    if kind in ("map", "map_difference"):
        # The estimate of the bias is noisy, so it extends one side instead of moving both.
        low, high, method = low - max(estimate.bias, 0), high - min(estimate.bias, 0), "bootstrap"
    if kind == "map":
        # A continuity correction of one segment: near zero, one chance match can raise mAP several times over.
        low -= estimate.resolution / _count_clusters(estimate)
    # Rounded, so that a limit at zero does not exclude zero by a rounding error.
    return Interval(min(max(round(low, 12), minimum), value), max(min(round(high, 12), 1), value), method)


def compute_effective_size(estimate: Estimate) -> float:
    """Return the number of independent binary trials that are as precise as a rate or mAP (Korn and Graubard).

    It is at least the cluster count, and equals that count for one binary outcome per cluster.
    """
    size, rate, resolution = _count_clusters(estimate), estimate.value, estimate.resolution
    # Few events cannot show how much they cluster, so both sums of squares get one fully clustered pseudo-event.
    observed = size**2 * _get_variance(estimate) + resolution**2
    binary = size * rate * (1 - rate) + resolution
    return size / min(observed / binary * (_get_t_quantile(size) / Z) ** 2, 1)


def _count_clusters(estimate: Estimate) -> float:
    """Return Kish's effective count, which is the plain count if the weights are equal."""
    return round(1 / float(estimate.weights @ estimate.weights), 9)


def _get_variance(estimate: Estimate) -> float:
    return float(estimate.deviations @ estimate.deviations)


def _get_t_quantile(size: float) -> float:
    return float(special.stdtrit(max(size - 1, 1), 1 - ALPHA / 2))


def _compute_wilson_limits(rate: float, size: float) -> Limits:
    """Return Wilson's limits with the boundary modification. SciPy's `binomtest` takes no fractional `size`."""

    def compute_lower_limit(count: float) -> float:
        limit = (count + Z**2 / 2 - Z * math.sqrt(count * (1 - count / size) + Z**2 / 4)) / (size + Z**2)
        # Brown, Cai and DasGupta's one-sided Poisson limit: without it, coverage falls to 84% near 0 and 1.
        if 0 < round(count, 6) <= min(2 if size <= 50 else 3, size / 2):
            return min(limit, float(special.gammaincinv(count, ALPHA)) / size)
        return limit

    return compute_lower_limit(rate * size), 1 - compute_lower_limit((1 - rate) * size)


def _compute_bonett_price_limits(estimate: Estimate) -> Limits:
    """Return the Wald limits of a paired difference after adding one discordant observation in each direction."""
    size, resolution = _count_clusters(estimate), estimate.resolution
    sum_of_squares = size * (size - 1) * _get_variance(estimate) + size * estimate.value**2 + 2 * resolution**2
    adjusted_size = size + 2 * resolution**2
    centre = estimate.value * size / adjusted_size
    standard_error = math.sqrt((sum_of_squares / adjusted_size - centre**2) / adjusted_size)
    quantile = Z if estimate.kind == "rate_difference" else _get_t_quantile(size)
    return centre - quantile * standard_error, centre + quantile * standard_error


def _compute_t_limits(estimate: Estimate) -> Limits:
    """Return Student's limits, with the side of the longer tail extended by Johnson's correction for skewness."""
    variance, quantile = _get_variance(estimate), _get_t_quantile(_count_clusters(estimate))
    margin = quantile * math.sqrt(variance)
    shift = (2 * quantile**2 + 1) / 6 * float(np.sum(estimate.deviations**3)) / variance if variance else 0
    return estimate.value - margin + min(shift, 0), estimate.value + margin + max(shift, 0)


def _compute_fisher_limits(estimate: Estimate) -> Limits:
    """Return Student's limits for a correlation, computed on Fisher's z scale."""
    value = estimate.value
    if abs(value) >= 1 or not estimate.deviations.any():
        return value, value
    # Products of two variables are heavy-tailed, so the degrees of freedom are Satterthwaite's.
    variance = _get_variance(estimate)
    degrees = min(variance**2 / float(np.sum(estimate.deviations**4)), _count_clusters(estimate) - 1)
    margin = _get_t_quantile(degrees + 1) * math.sqrt(variance) / (1 - value**2)
    return math.tanh(math.atanh(value) - margin), math.tanh(math.atanh(value) + margin)
