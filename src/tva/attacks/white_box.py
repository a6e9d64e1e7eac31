"""The white-box attack on one clip, and the measurements that show whether its failure is evidence of robustness."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from tva.attacks.apgd import SAFETY_MARGIN, Candidate, MarginEvaluator, MarginFunction, run_apgd
from tva.attacks.engine import enable_gradients
from tva.attacks.gradient_check import measure_gradient_error
from tva.attacks.perturbation import Perturbation
from tva.attacks.square import run_square_search
from tva.errors import TvaError

LARGER_BUDGET_PASSES, SEARCH_QUERIES = 20, 200
UNBOUNDED_EPSILON, BUDGET_FACTOR = 255, 4
SURVIVOR_REPEAT_COUNT, DETERMINISM_TOLERANCE = 4, 1e-5
MAX_RELATIVE_RESIDUAL, MAX_RELATIVE_SEARCH_GAIN, NOISE_FACTOR = 0.5, 0.25, 3
FLAG_NAMES = (
    "survived",
    "nondeterministic",
    "unusable_gradient",
    "gradient_mismatch",
    "search_improved",
    "no_budget_growth",
    "unbounded_failed",
)


class Stage(NamedTuple):
    """APGD runs of `pass_count` passes: one on the margin itself, or one per targeted margin in `targets`."""

    pass_count: int
    targets: slice | None = None
    random_start: bool = False


# Short runs come first. The margin's gradient follows the runner-up class only, and another may be easier to reach.
SCHEDULE = (
    Stage(10),
    Stage(3, targets=slice(1, 4)),
    Stage(25, random_start=True),
    Stage(10, targets=slice(0, 9), random_start=True),
    Stage(100),
)


@runtime_checkable
class DetailedMarginFunction(Protocol):
    """The optional members of a margin function, which those of `tva.victims.margin` have."""

    resolution: float

    def list_targeted_margins(self) -> Sequence[MarginFunction]: ...


def attack_white_box(
    clip: np.ndarray, compute_margin: MarginFunction, epsilon: int, seed: int, device: torch.device | str
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the uint8 clip with the highest margin found within `epsilon` (in 1/255), and the measurements.

    Each of `FLAG_NAMES` is 0 or 1. The attack stops above `SAFETY_MARGIN`, and then tests determinism only.
    """
    if not 1 <= epsilon <= UNBOUNDED_EPSILON or epsilon != int(epsilon):
        raise TvaError(f"epsilon must be an integer from 1 to {UNBOUNDED_EPSILON}, in units of 1/255; got {epsilon=}")
    with enable_gradients(torch.device(device)):
        attack = ClipAttack(clip, compute_margin, int(epsilon), seed, torch.device(device))
        best = attack.run_gradient_attacks()
        best = attack.check_determinism(best)
        if best.margin <= SAFETY_MARGIN:
            best = attack.check_gradients(best)
        if best.margin <= SAFETY_MARGIN:
            attack.flags["survived"] = True
            attack.check_larger_budgets(best)
    measurements = {name: float(value) for name, value in attack.flags.items()}
    counts = {"passes": float(attack.evaluator.pass_count), "queries": float(attack.evaluator.query_count)}
    return best.pixels[0].byte().cpu().numpy(), measurements | counts


class ClipAttack:
    def __init__(
        self, clip: np.ndarray, function: MarginFunction, epsilon: int, seed: int, device: torch.device
    ) -> None:
        self.clip, self.function, self.epsilon, self.device = clip, function, epsilon, device
        self.evaluator, self.rng = MarginEvaluator(), np.random.default_rng(seed)
        self.clean = self._init_perturbation(epsilon).clean.float()
        self.flags = dict.fromkeys(FLAG_NAMES, False)
        self.resolution, self.targeted_margins = 0.0, list[MarginFunction]()
        if isinstance(function, DetailedMarginFunction):
            self.resolution = function.resolution
            self.targeted_margins = list(function.list_targeted_margins())

    def run_gradient_attacks(self, max_pass_count: int = sys.maxsize) -> Candidate:
        """Run `SCHEDULE` until a margin exceeds `SAFETY_MARGIN`, or `max_pass_count` passes and queries are used."""
        evaluator, best = self.evaluator, Candidate(-math.inf, self.clean)
        targeted_margins = self.targeted_margins if len(self.targeted_margins) > 1 else []
        for stage in SCHEDULE:
            is_targeted = stage.targets is not None
            for function in [self.function] if stage.targets is None else targeted_margins[stage.targets]:
                remaining_count = max_pass_count - evaluator.pass_count - evaluator.query_count - is_targeted
                if best.margin > SAFETY_MARGIN or remaining_count < 1:
                    return best
                perturbation = self._init_perturbation(self.epsilon)
                if stage.random_start:
                    perturbation.randomise_delta([int(self.rng.integers(2**32))], signs=False)
                result = run_apgd(evaluator, function, perturbation, min(stage.pass_count, remaining_count))
                if is_targeted:
                    result = Candidate(evaluator.compute_margin(self.function, result.pixels), result.pixels)
                best = result if result.margin > best.margin else best
        return best

    def check_determinism(self, best: Candidate) -> Candidate:
        """Return `best` with its lowest margin without autograd, which is how the saved clip is scored."""
        margins = [self.evaluator.compute_margin(self.function, best.pixels)]
        # Kernels may differ with autograd, so only the repeats without it are compared with one another.
        if margins[0] <= SAFETY_MARGIN or abs(margins[0] - best.margin) > DETERMINISM_TOLERANCE:
            margins += [self.evaluator.compute_margin(self.function, best.pixels) for _ in range(SURVIVOR_REPEAT_COUNT)]
        self.flags["nondeterministic"] = max(margins) - min(margins) > DETERMINISM_TOLERANCE
        return Candidate(min(margins), best.pixels)

    def check_gradients(self, best: Candidate) -> Candidate:
        """Test for gradient masking, and return the result of the gradient-free search from `best`."""
        error = measure_gradient_error(self.evaluator, self.function, self.clean, self.epsilon, self.rng)
        self.flags["unusable_gradient"] = self.evaluator.unusable_gradient_count > 0
        tolerance = max(self.resolution, NOISE_FACTOR * error.rounding_noise)
        # A NaN residual compares false, so it is a mismatch.
        is_consistent = error.residual <= max(tolerance, MAX_RELATIVE_RESIDUAL * error.predicted_change)
        self.flags["gradient_mismatch"] = not is_consistent
        result = run_square_search(
            self.evaluator, self.function, self.clean, best, self.epsilon, SEARCH_QUERIES, self.rng
        )
        gradient_gain = best.margin - self.evaluator.compute_margin(self.function, self.clean)
        search_gain = result.margin - best.margin
        self.flags["search_improved"] = search_gain > max(2 * tolerance, MAX_RELATIVE_SEARCH_GAIN * gradient_gain)
        return result

    def check_larger_budgets(self, best: Candidate) -> None:
        """Continue from `best` at growing budgets, until the decision changes or the budget is the pixel range."""
        epsilon, margins = self.epsilon, list[float]()
        current = best
        while current.margin <= 0 and epsilon < UNBOUNDED_EPSILON:
            epsilon = min(BUDGET_FACTOR * epsilon, UNBOUNDED_EPSILON)
            perturbation = self._init_perturbation(epsilon, current.pixels)
            current = run_apgd(
                self.evaluator, self.function, perturbation, LARGER_BUDGET_PASSES, step_size=epsilon / 4, stop_margin=0
            )
            margins.append(current.margin)
        self.flags["no_budget_growth"] = bool(margins) and margins[0] <= best.margin
        self.flags["unbounded_failed"] = current.margin <= 0

    def _init_perturbation(self, epsilon: int, start_pixels: Tensor | None = None) -> Perturbation:
        perturbation = Perturbation([self.clip], epsilon, len(self.clip), self.device)
        if start_pixels is not None:
            perturbation.delta.copy_(start_pixels - perturbation.clean)
        return perturbation
