"""Checks that a failed white-box attack is evidence of robustness, from the attack's per-video measurements."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

OUTLIER_FRACTION = 0.05
"""The fraction of the tested videos that may fail a check which depends on an optimiser or a random sample."""


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


class _Criterion(NamedTuple):
    name: str
    measurement: str
    """A measurement that is 1 for a video that fails, and 0 otherwise."""
    allowed_fraction: float
    failure: str


_DETERMINISM = _Criterion(
    "the model is deterministic", "nondeterministic", 0, "Repeated runs on the same input gave different outputs"
)
_SURVIVOR_CRITERIA = (
    _Criterion("gradients are usable", "unusable_gradient", 0, "The gradient was zero, missing or not finite"),
    _Criterion(
        "gradients match the outputs",
        "gradient_mismatch",
        OUTLIER_FRACTION,
        "The gradient disagreed with finite differences of the outputs",
    ),
    _Criterion(
        "gradient-free search is no stronger",
        "search_improved",
        OUTLIER_FRACTION,
        "A gradient-free search clearly improved on the gradient attack",
    ),
    _Criterion(
        "damage grows with the budget", "no_budget_growth", OUTLIER_FRACTION, "A larger budget did no more damage"
    ),
    _Criterion(
        "an unbounded attack succeeds",
        "unbounded_failed",
        OUTLIER_FRACTION,
        "An attack with no budget limit failed to change the decision",
    ),
)


def evaluate_white_box_checks(measurements: Mapping[str, Sequence[float]]) -> list[Check]:
    """Evaluate the measurements of `attack_white_box`, each listed over the videos. Other keys are ignored."""
    names = ["survived", *(criterion.measurement for criterion in (_DETERMINISM, *_SURVIVOR_CRITERIA))]
    video_count = max(len(measurements.get(name, ())) for name in names)
    if missing := [name for name in names if len(measurements.get(name, ())) < max(1, video_count)]:
        return [Check("white-box measurements", False, f"Some videos lack the measurements {', '.join(missing)}.")]
    # NaN is unequal to 0, so it counts as a failure.
    flags = {name: np.asarray(measurements[name], float) != 0 for name in names}
    # A video that only the gradient-free search misclassified also survived the gradient attack.
    is_tested = np.any([flags[name] for name in names if name != _DETERMINISM.measurement], axis=0)
    return [
        _evaluate_criterion(_DETERMINISM, flags[_DETERMINISM.measurement], "videos"),
        *(
            _evaluate_criterion(criterion, flags[criterion.measurement][is_tested], "videos not clearly broken")
            for criterion in _SURVIVOR_CRITERIA
        ),
    ]


def _evaluate_criterion(criterion: _Criterion, failures: np.ndarray, population: str) -> Check:
    if not len(failures):
        return Check(criterion.name, True, "This check was not needed, as the attack clearly broke every video.")
    failure_count = int(failures.sum())
    passed = failure_count <= criterion.allowed_fraction * len(failures)
    return Check(criterion.name, passed, f"{criterion.failure} on {failure_count} of the {len(failures)} {population}.")
