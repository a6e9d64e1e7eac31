"""APGD (Croce and Hein, 2020) on a margin function: a gradient and a step rule for the attack loop."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tva.attacks.engine import run_gradient_ascent
from tva.attacks.perturbation import Perturbation

type MarginFunction = Callable[[Tensor], Tensor]
"""Maps pixels [batch, frames, height, width, 3] from 0 to 255 to margins [batch], positive if misclassified."""

SAFETY_MARGIN = 0.05
"""An attack stops above this margin, which is several times the rounding error of bfloat16 logits."""
STEP_WEIGHT, MIN_INCREASE_FRACTION = 0.75, 0.75
# The intervals between checkpoints, as fractions of the passes.
FIRST_INTERVAL, INTERVAL_DECREMENT, MIN_INTERVAL = 0.22, 0.03, 0.06
ALL_FRAMES = slice(None)


class Candidate(NamedTuple):
    margin: float
    pixels: Tensor
    """Integer values in float32, [1, frames, height, width, 3]."""


class MarginEvaluator:
    """Evaluates margins and their gradients, and counts the passes and the unusable gradients."""

    def __init__(self) -> None:
        self.pass_count = self.query_count = self.unusable_gradient_count = 0

    @torch.no_grad()
    def compute_margin(self, function: MarginFunction, pixels: Tensor) -> float:
        """Return the margin, with NaN mapped to minus infinity so that it is never a maximum."""
        self.query_count += 1
        return _convert_to_float(function(pixels.clone()))

    def compute_gradient(
        self, function: MarginFunction, pixels: Tensor, stop_margin: float = math.inf
    ) -> tuple[float, Tensor | None]:
        """Return the margin and its finite gradient, which is None if zero, missing, or above `stop_margin`."""
        self.pass_count += 1
        inputs = pixels.detach().requires_grad_()
        try:
            # The clone lets the model modify its input in place.
            output = function(inputs.clone())
            if (margin := _convert_to_float(output)) > stop_margin:
                return margin, None
            (gradient,) = torch.autograd.grad(output.sum(), inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            # An error that autograd did not cause is raised again by this forward pass.
            margin, gradient = self.compute_margin(function, pixels), torch.zeros_like(pixels)
        is_finite = math.isfinite(margin) and bool(gradient.isfinite().all())
        gradient = gradient if is_finite else gradient.nan_to_num()
        is_nonzero = bool(gradient.any())
        self.unusable_gradient_count += not (is_finite and is_nonzero)
        return margin, gradient if is_nonzero else None


def run_apgd(
    evaluator: MarginEvaluator,
    function: MarginFunction,
    perturbation: Perturbation,
    pass_count: int,
    *,
    step_size: float | None = None,
    stop_margin: float = SAFETY_MARGIN,
) -> Candidate:
    """Return the best 8-bit iterate from `perturbation`, a batch of one clip. `step_size` defaults to 2 * epsilon."""
    apgd = _Apgd(evaluator, function, perturbation, pass_count, step_size or 2 * perturbation.epsilon, stop_margin)
    run_gradient_ascent(apgd.compute_gradient, apgd.apply_step, pass_count)
    return apgd.best


class _Apgd:
    def __init__(
        self,
        evaluator: MarginEvaluator,
        function: MarginFunction,
        perturbation: Perturbation,
        pass_count: int,
        step_size: float,
        stop_margin: float,
    ) -> None:
        self.evaluator, self.function, self.perturbation = evaluator, function, perturbation
        self.pass_count, self.step_size, self.stop_margin = pass_count, step_size, stop_margin
        self.best = Candidate(-math.inf, perturbation.get_pixels(ALL_FRAMES).round_())
        self.best_gradient = torch.zeros_like(self.best.pixels)
        self.previous_delta: Tensor | None = None
        self.margins: list[float] = []
        """The margins since the last checkpoint, starting with the one at it."""
        self.interval = max(2, int(FIRST_INTERVAL * pass_count))
        self.checkpoint_margin, self.was_halved = -math.inf, True

    def compute_gradient(self, step: int) -> Tensor | None:
        # Evaluating the rounded iterate makes the tracked margin that of the clip which is saved.
        pixels = self.perturbation.get_pixels(ALL_FRAMES).round_()
        margin, gradient = self.evaluator.compute_gradient(self.function, pixels, self.stop_margin)
        self.margins.append(margin)
        if margin > self.best.margin:
            self.best = Candidate(margin, pixels)
            self.best_gradient = self.best_gradient if gradient is None else gradient
        return gradient

    def apply_step(self, gradient: Tensor) -> None:
        delta = self.perturbation.delta
        if len(self.margins) > self.interval and self._evaluate_checkpoint():
            self.step_size /= 2
            delta.copy_(self.best.pixels - self.perturbation.clean)
            gradient, self.previous_delta, self.margins = self.best_gradient, None, [self.best.margin]
        current_delta = delta.clone()
        self.perturbation.add_step(ALL_FRAMES, gradient.sign(), self.step_size)
        if self.previous_delta is not None:
            update = torch.lerp(current_delta - self.previous_delta, delta - current_delta, STEP_WEIGHT)
            delta.copy_(current_delta)
            self.perturbation.add_step(ALL_FRAMES, update, 1)
        self.previous_delta = current_delta

    def _evaluate_checkpoint(self) -> bool:
        """Start the next interval, and return whether the margin oscillated or stagnated in the last one."""
        increase_count = sum(after > before for before, after in zip(self.margins, self.margins[1:], strict=False))
        is_stagnant = not self.was_halved and self.best.margin <= self.checkpoint_margin
        self.was_halved = is_stagnant or increase_count <= MIN_INCREASE_FRACTION * self.interval
        self.checkpoint_margin, self.margins = self.best.margin, self.margins[-1:]
        decrement = max(1, int(INTERVAL_DECREMENT * self.pass_count))
        self.interval = max(2, int(MIN_INTERVAL * self.pass_count), self.interval - decrement)
        return self.was_halved


def _convert_to_float(margins: Tensor) -> float:
    margin = float(margins.detach().item())
    return -math.inf if math.isnan(margin) else margin
