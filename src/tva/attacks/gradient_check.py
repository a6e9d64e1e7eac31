"""A finite-difference test of a margin function's gradient, which detects a branch that autograd does not follow."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tva.attacks.apgd import MarginEvaluator, MarginFunction

DIRECTION_COUNT, QUADRATURE_POINTS = 6, 4
SHORT_SEGMENT_FRACTION = 1 / 64
# In units of 1/255. The short segment contains no multiple of 0.5, where a quantiser's jump would pass as rounding.
SHORT_SEGMENT_OFFSET, MAX_SHORT_SEGMENT_LENGTH = 0.25, 0.125


class GradientError(NamedTuple):
    """Root mean squares over random segments that start at the clean clip, in units of the margin."""

    predicted_change: float
    """The line integral of the gradient."""
    residual: float
    """The measured change minus `predicted_change`."""
    rounding_noise: float
    """The residual on a short segment. A missing branch's share shrinks with the length, and rounding's does not."""


def measure_gradient_error(
    evaluator: MarginEvaluator, function: MarginFunction, clean: Tensor, epsilon: int, rng: np.random.Generator
) -> GradientError:
    clean_margin, rows = evaluator.compute_margin(function, clean), []
    short_start = (clean + SHORT_SEGMENT_OFFSET).clamp_(max=255 - SHORT_SEGMENT_OFFSET)
    short_start_margin = evaluator.compute_margin(function, short_start)
    short_fraction = min(SHORT_SEGMENT_FRACTION, MAX_SHORT_SEGMENT_LENGTH / epsilon)
    for _ in range(DIRECTION_COUNT):
        signs = torch.from_numpy(2 * rng.integers(2, size=tuple(clean.shape), dtype=np.int8) - 1).to(clean)
        delta = (clean + epsilon * signs).clamp_(0, 255).sub_(clean)
        slopes = []
        for index in range(QUADRATURE_POINTS):
            _, gradient = evaluator.compute_gradient(function, clean + (index + 0.5) / QUADRATURE_POINTS * delta)
            slopes.append(0.0 if gradient is None else float((gradient * delta).sum()))
        change = evaluator.compute_margin(function, clean + delta) - clean_margin
        short_change = evaluator.compute_margin(function, short_start + short_fraction * delta) - short_start_margin
        predicted_change = sum(slopes) / QUADRATURE_POINTS
        rows.append((predicted_change, change - predicted_change, short_change - short_fraction * slopes[0]))
    return GradientError(*np.sqrt(np.square(rows).mean(0)).tolist())
