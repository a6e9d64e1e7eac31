"""Interleaved timing, and targets that are ratios of timings from one run."""

import time
from collections.abc import Callable, Mapping

import numpy as np


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_interleaved(functions: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, np.ndarray]:
    """Return each function's seconds in `1 + repeats` rounds. Round 0 is a warm-up that includes one-time costs."""
    rounds = [[measure_seconds(function) for function in functions.values()] for _ in range(1 + repeats)]
    return dict(zip(functions, np.transpose(rounds), strict=True))


def compute_median_ratio(seconds: np.ndarray, baseline_seconds: np.ndarray) -> float:
    return float(np.median(seconds[1:] / baseline_seconds[1:]))


class Targets:
    def __init__(self) -> None:
        self.missed_count = 0

    def record_result(self, is_met: bool, target: str) -> str:
        self.missed_count += not is_met
        return f"target of {target} {'met' if is_met else 'MISSED'}"
