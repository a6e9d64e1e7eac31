"""A gradient-free random search over squares, after the Square Attack (Andriushchenko et al., 2020)."""

import numpy as np
import torch
from torch import Tensor

from tva.attacks.apgd import SAFETY_MARGIN, Candidate, MarginEvaluator, MarginFunction

# A square's side as a fraction of the frame's, which decays exponentially over the queries.
FIRST_SIDE_FRACTION, LAST_SIDE_FRACTION = 0.8, 0.05


def run_square_search(
    evaluator: MarginEvaluator,
    function: MarginFunction,
    clean: Tensor,
    start: Candidate,
    epsilon: int,
    query_count: int,
    rng: np.random.Generator,
) -> Candidate:
    """Resample one square of the perturbation per query, and keep the result if the margin increases."""
    best, (frame_count, height, width) = start, clean.shape[1:4]
    for fraction in np.geomspace(FIRST_SIDE_FRACTION, LAST_SIDE_FRACTION, query_count):
        if best.margin > SAFETY_MARGIN:
            break
        # A square in all frames changes appearance, and one in a subset of them changes motion too.
        length = frame_count if rng.random() < 0.5 else int(rng.integers(1, frame_count + 1))
        sizes = length, max(1, round(fraction * height)), max(1, round(fraction * width))
        offsets = rng.integers(np.subtract((frame_count, height, width), sizes) + 1)
        frames, rows, columns = (slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True))
        region = slice(None), frames, rows, columns
        # One sign per channel is a low-frequency proposal, and one per pixel value a high-frequency one.
        signs = rng.choice((-1.0, 1.0), 3 if rng.random() < 0.5 else (*sizes[1:], 3))
        pixels = best.pixels.clone()
        pixels[region] = (clean[region] + epsilon * torch.from_numpy(signs).to(pixels)).clamp_(0, 255)
        if (margin := evaluator.compute_margin(function, pixels)) > best.margin:
            best = Candidate(margin, pixels)
    return best
