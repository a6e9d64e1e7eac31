from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from synthetic_results import (
    TIOU,
    make_attack_settings,
    make_classification_outcome,
    make_detection_rows,
    make_detections,
    make_outcome,
    make_result_rows,
    make_untrimmed_samples,
)

from tva.errors import TvaError
from tva.metrics.results import read_results, write_results


def get_row(rows, attack, metric, victim="net", seed=0):
    rows = rows[rows.seed.isna() if seed is None else rows.seed == seed]
    (row,) = rows[(rows.attack == attack) & (rows.metric == metric) & (rows.victim == victim)].itertuples()
    return row


def score_attacks(baseline=None, **correct):
    return make_result_rows(
        [make_classification_outcome(attack, {"net": mask}) for attack, mask in correct.items()], baseline=baseline
    )


def test_success_rate_counts_only_videos_that_were_correct():
    rows = score_attacks(clean=[1, 1, 1, 1, 0], tva=[0, 0, 0, 1, 1])
    accuracy, success = get_row(rows, "tva", "accuracy"), get_row(rows, "tva", "success_rate")
    assert (accuracy.value, accuracy.n, success.value, success.n) == (0.4, 5, 0.75, 4)
    assert (success.epsilon, success.max_linf, get_row(rows, "tva", "seconds_per_clip", "").value) == (8, 8, 1.5)


def test_success_rate_is_undefined_when_no_video_was_correct():
    row = get_row(score_attacks(clean=[0, 0], tva=[0, 1]), "tva", "success_rate")
    assert np.isnan([row.value, row.ci_low, row.ci_high]).all()
    assert row.n == 0


@pytest.mark.parametrize("correct_count", [0, 20])
def test_a_rate_of_zero_or_one_gets_wilsons_interval(correct_count):
    row = get_row(score_attacks(clean=np.arange(20) < correct_count), "clean", "accuracy")
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.binomtest(correct_count, 20).proportion_ci(method="wilson"))
    assert row.interval == "wilson"


def test_intervals_agree_with_scipys_bootstrap_and_differences_are_paired():
    rng = np.random.default_rng(1)
    base = rng.random(400) < 0.6
    tva = base & (rng.random(400) < 0.9)
    rows = score_attacks("base", clean=np.ones(400), base=base, tva=tva)
    for metric, values in {"accuracy": 1.0 * tva, "accuracy_difference": 1.0 * tva - base}.items():
        low, high = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
        row = get_row(rows, "tva", metric)
        assert (row.value, row.ci_low, row.ci_high) == pytest.approx((values.mean(), low, high), abs=(high - low) / 10)
    assert row.versus == "base"


def test_equal_attacks_are_not_claimed_to_be_exactly_equal():
    row = get_row(score_attacks("base", clean=[1, 1, 1], base=[0, 1, 0], tva=[0, 1, 0]), "tva", "accuracy_difference")
    assert row.ci_low < row.value == 0 < row.ci_high


def test_repeating_a_result_over_seeds_or_victims_adds_no_precision():
    correct = np.arange(30) < 12
    rows = make_result_rows(
        [make_classification_outcome("clean", {"net": correct, "copy": correct}, seed) for seed in range(3)]
    )
    one, pooled = get_row(rows, "clean", "accuracy"), get_row(rows, "clean", "accuracy", "average", seed=None)
    assert (pooled.value, pooled.ci_low, pooled.ci_high, pooled.n) == pytest.approx((0.4, one.ci_low, one.ci_high, 30))


def test_seeds_may_draw_different_videos():
    rows = make_result_rows(
        [
            make_classification_outcome("clean", {"net": [1, 1, 1, 1]}),
            make_classification_outcome("clean", {"net": [0, 0, 1, 1]}, seed=1, first_index=2),
            make_classification_outcome("tva", {"net": [0, 0, 0, 0]}),
            make_classification_outcome("tva", {"net": [0, 0, 0, 1]}, seed=1, first_index=2),
        ]
    )
    assert [get_row(rows, "tva", "success_rate", seed=seed).value for seed in (0, 1, None)] == [1, 0.5, 0.75]
    assert get_row(rows, "tva", "accuracy", seed=None).n == 6


def test_detection_averages_over_thresholds_and_victims():
    rows = make_detection_rows({"tva": 0.6}, victims=("net", "other"))
    by_threshold = [get_row(rows, "tva", f"map@{threshold}").value for threshold in TIOU]
    net, other, mean = (get_row(rows, "tva", "average_map", victim) for victim in ("net", "other", "average"))
    assert net.value == pytest.approx(np.mean(by_threshold))
    assert mean.value == pytest.approx((net.value + other.value) / 2)
    assert mean.ci_low < mean.value < mean.ci_high < get_row(rows, "clean", "average_map", "average").ci_low


def test_the_order_of_videos_changes_nothing_even_with_tied_scores():
    rng, samples = np.random.default_rng(0), make_untrimmed_samples(8)
    detections = [make_detections(sample, 0.5, rng).round(1) for sample in samples]
    forward, backward = ([make_outcome("clean", samples[::step], {"net": detections[::step]})] for step in (1, -1))
    pd.testing.assert_frame_equal(
        make_result_rows(forward, tiou=TIOU), make_result_rows(backward, tiou=TIOU), check_exact=True
    )


def test_rows_contain_the_active_losses_and_the_schedule():
    annealed = make_attack_settings(temperature=[0.1, 0.01]) | {"losses": {"l1": 1, "bicon": 2, "tc": 0}}
    rows = make_result_rows(
        [
            make_classification_outcome("clean", {"net": [1]}),
            make_classification_outcome("tva", {"net": [0]}, settings=annealed),
        ]
    )
    row = get_row(rows, "tva", "accuracy")
    assert (row.losses, row.temperature, row.final_temperature) == ("bicon+l1", 0.1, 0.01)


CLEAN = make_classification_outcome("clean", {"net": [1, 1]})


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        ([], {}, "no video"),
        ([CLEAN, make_classification_outcome("tva", {"net": [1]})], {}, "same videos"),
        ([CLEAN, make_classification_outcome("tva", {"net": [1, 1]})], {"baseline": "tvb"}, "did you mean 'tva'"),
        ([make_classification_outcome("clean", {"net": [np.nan]})], {}, "'net' gave NaN"),
        ([make_classification_outcome("clean", {"average": [1]})], {}, "cannot be named"),
        ([replace(CLEAN, predictions={"net": [[], []]})], {"tiou": TIOU}, "'clips'.* ground-truth"),
    ],
)
def test_invalid_outcomes_are_rejected(outcomes, options, message):
    with pytest.raises(TvaError, match=message):
        make_result_rows(outcomes, **options)


@pytest.fixture(scope="module")
def rows():
    return make_detection_rows({"tva": 0.6}, victims=("NA", "001"), seeds=(0, 1), baseline="noise")


@given(st.sampled_from(["NA", "001", "=cmd", "'=x", "\r", "nan"]) | st.text(" '=+-@,\"\n\r\taé"))
def test_results_round_trip_exactly(tmp_path_factory, rows, name):
    path = tmp_path_factory.getbasetemp() / "results.csv"
    named = rows.assign(dataset=name)
    write_results(named, path)
    pd.testing.assert_frame_equal(read_results(path), named, check_exact=True)
    written = pd.read_csv(path, dtype=str, keep_default_na=False).dataset[0]
    assert not written.lstrip().startswith(("=", "+", "-", "@"))


def test_newer_and_unrelated_files_are_rejected(tmp_path):
    path = tmp_path / "results.csv"
    for text, message in {"format_version\n99\n": "upgrade", "a,b\n1,2\n": "not a results file"}.items():
        path.write_text(text)
        with pytest.raises(TvaError, match=message):
            read_results(path)
