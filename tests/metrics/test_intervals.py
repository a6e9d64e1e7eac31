import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from synthetic_results import make_classification_outcome, make_result_rows

from tva.metrics.clusters import VideoClusters
from tva.metrics.intervals import compute_interval

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/interval_coverage.py"))


def estimate_mean(values, kind="rate"):
    by_video = {f"v{index:03}": value for index, value in enumerate(values)}
    return VideoClusters(by_video).estimate_mean(by_video, kind)


def compute_rate_limits(success_count, count):
    return compute_interval(estimate_mean(np.arange(count) < success_count))[:2]


@pytest.mark.parametrize("count", [10, 32, 50])
def test_a_rate_has_wilsons_interval_except_next_to_the_boundary(count):
    for success_count in range(count + 1):
        low, high = stats.binomtest(success_count, count).proportion_ci(method="wilson")
        if success_count in (1, 2):
            low = stats.chi2.ppf(0.05, 2 * success_count) / (2 * count)
        if count - success_count in (1, 2):
            high = 1 - stats.chi2.ppf(0.05, 2 * (count - success_count)) / (2 * count)
        assert compute_rate_limits(success_count, count) == pytest.approx((low, high), abs=1e-9)


@pytest.mark.parametrize("count", [10, 20, 24, 32, 70, 100])
def test_the_exact_coverage_of_a_rate(count):
    """A binomial count is discrete, so Wilson's coverage oscillates around 95% as the true rate varies."""
    rates, success_counts = np.linspace(0.001, 0.999, 999), np.arange(count + 1)[:, None]
    low, high = np.array([compute_rate_limits(successes, count) for successes in range(count + 1)]).T[..., None]
    coverage = (stats.binom.pmf(success_counts, count, rates) * ((low <= rates) & (rates <= high))).sum(0)
    assert 0.95 <= coverage.mean() < 0.96
    assert coverage.min() > 0.915
    assert np.mean(coverage >= 0.93) > 0.9


@pytest.mark.parametrize(
    ("generator", "count", "parameters", "trials", "max_width"),
    [
        ("classifiers", 32, (-2.1, 0.5), 300, 0.25),
        ("classifiers", 10, (0.6, 0.95), 300, 0.7),
        ("questions", 24, (0.3, 0.9), 300, 0.55),
        ("means", 8, (), 1000, 3.5),
        ("detectors", 8, (0.35, 10), 150, 0.55),
        ("attack_detection", 10, (4, 6), 200, 0.75),
        ("verification", 18, (0.25, 0.6), 300, 0.7),
    ],
)
def test_every_kind_of_interval_covers_its_true_value(generator, count, parameters, trials, max_width):
    records = SIMULATION["measure_coverage"](SIMULATION[f"simulate_{generator}"], (count,), parameters, trials, 2)
    kinds = pd.DataFrame(records).groupby("kind")[["coverage", "width"]].mean()
    assert kinds.coverage.min() >= 0.93, kinds
    assert kinds.width.max() < max_width, kinds


@pytest.mark.parametrize("count", [7, 24, 70])
def test_one_discordant_video_does_not_exclude_zero(count):
    low, high, _ = compute_interval(estimate_mean(np.arange(count) == 3) - estimate_mean(np.zeros(count)))
    assert low < 0 < high


def test_a_difference_of_rates_has_the_interval_of_bonett_and_price():
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [12, 9, 2, 7], axis=1)
    gains, losses = (9 + 1) / 32, (2 + 1) / 32
    margin = stats.norm.ppf(0.975) * np.sqrt((gains + losses - (gains - losses) ** 2) / 32)
    low, high, method = compute_interval(estimate_mean(first) - estimate_mean(second))
    assert (low, high) == pytest.approx((gains - losses - margin, gains - losses + margin))
    assert method == "bonett-price"


def test_a_mean_has_students_interval_extended_toward_the_longer_tail():
    symmetric, skewed = [1, 2, 4, 6, 7], [1, 1, 2, 2, 9]
    expected = stats.ttest_1samp(symmetric, 0).confidence_interval()
    assert compute_interval(estimate_mean(symmetric, "mean"))[:2] == pytest.approx(expected)
    low, high, _ = compute_interval(estimate_mean(skewed, "mean"))
    expected = stats.ttest_1samp(skewed, 0).confidence_interval()
    assert low == pytest.approx(expected.low)
    assert high > expected.high + 1


@given(st.lists(st.floats(-50, 50), min_size=2, max_size=4))
def test_an_interval_contains_its_value(values):
    estimate = estimate_mean(np.divide(values, 3), "mean")
    low, high, _ = compute_interval(estimate)
    assert low <= estimate.value <= high


def test_a_constant_and_a_mean_of_one_video_have_no_interval():
    outcomes = [
        make_classification_outcome("clean", {"net": [1]}),
        make_classification_outcome("tva", {"net": [0]}, settings={"passes": 8}),
    ]
    rows = make_result_rows(outcomes).set_index("metric").loc[["passes", "psnr"]]
    assert rows.value.tolist() == [8, 32]
    assert rows[["ci_low", "ci_high"]].isna().all(axis=None)
