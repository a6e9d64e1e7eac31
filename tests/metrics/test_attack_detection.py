from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve
from synthetic_results import make_classification_outcome, make_outcome, make_result_rows
from synthetic_signals import make_attack_detection_rows

from tva.datasets.manifest import Sample
from tva.errors import TvaError
from tva.metrics.clusters import VideoClusters
from tva.metrics.detector_scores import DetectorScores, read_detector_scores, write_detector_scores
from tva.metrics.intervals import compute_interval
from tva.metrics.results import OPTIONAL_COLUMNS, read_results, write_results
from tva.metrics.roc import estimate_auc, estimate_true_positive_rate

SCORE_PAIRS = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=30).map(np.array)


@given(SCORE_PAIRS, st.sampled_from([0, 0.05, 0.25, 0.5, 1]))
def test_the_roc_equals_scikit_learn_s_with_ties(pairs, rate):
    videos = [str(index // 2) for index in range(len(pairs))]
    arguments = (*pairs.T, videos, VideoClusters(videos))
    labels, scores = [0, 1] * len(pairs), pairs.ravel()
    false_positive_rates, true_positive_rates, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert estimate_auc(*arguments).value == pytest.approx(roc_auc_score(labels, scores))
    expected = true_positive_rates[false_positive_rates <= rate + 1e-9].max()
    assert estimate_true_positive_rate(*arguments, rate).value == pytest.approx(expected)


@pytest.mark.parametrize(("separation", "low_range"), [(2.1, (0, 0.1)), (30, (0.8, 0.9))])
def test_a_false_positive_rate_below_the_sample_s_resolution_needs_a_wide_margin(separation, low_range):
    """Twenty clean scores do not locate the 99th percentile, even where all attacked scores exceed them."""
    videos, clean = list(map(str, range(20))), np.linspace(-1, 1, 20) ** 3
    estimate = estimate_true_positive_rate(clean, clean + separation, videos, VideoClusters(videos), 0.01)
    assert estimate.value == 1
    assert low_range[0] <= compute_interval(estimate).low < low_range[1]


def test_a_detector_s_rows_count_sequences_and_cluster_them_by_video(tmp_path):
    videos = np.array(["v000", "v000", "v000", "v001"])
    conditions = [
        DetectorScores("drift", 10, "clean", "", None, 0.5, videos, np.array([0, 0, 0, 0.7])),
        DetectorScores("drift", 10, "pgd", "", 1.0, 0.5, videos, np.array([1, 1, 0.3, 0.3])),
    ]
    steps = np.random.default_rng(0).random((9, 2))
    write_detector_scores(tmp_path / "alarms.npz", conditions, {"pgd": {"v000": steps[:6], "v001": steps[6:]}})
    outcomes = [make_classification_outcome(attack, {"net": [True, True]}) for attack in ("clean", "pgd")]
    rows = make_result_rows(
        outcomes, detector_outputs={0: read_detector_scores(tmp_path / "alarms.npz")}, baseline=None
    ).query("defence != 'none'")
    values = rows[rows.false_alarm_rate.isna()].set_index("metric")
    expected = {"false_alarms": 0.25, "auc": 14 / 16, "recall": 0.5, "detector_accuracy": 0.625}
    assert values.value.to_dict() == pytest.approx(expected | {"shift_correlation": np.corrcoef(steps.T)[0, 1]})
    assert values.ci_low["auc"] < 0.3 and values.n["auc"] == 2
    assert rows.set_index("false_alarm_rate").value[[0.2, 0.3]].tolist() == [0.5, 1]


def test_a_defence_is_averaged_over_its_draws_and_compared_with_its_own_clean_score():
    def make_defended_outcome(attack, draw, *correct):
        return replace(make_classification_outcome(attack, {"net": correct}), defence="drop", draw=draw)

    undefended = [
        make_classification_outcome("clean", {"net": [1, 1, 1, 1]}),
        make_classification_outcome("tva", {"net": [0, 0, 0, 1]}),
    ]
    draws = [
        make_defended_outcome("clean", 0, 1, 1, 0, 0),
        make_defended_outcome("tva", 0, 1, 0, 0, 0),
        make_defended_outcome("clean", 1, 1, 1, 1, 1),
        make_defended_outcome("tva", 1, 1, 1, 1, 0),
    ]
    rows = make_result_rows(undefended + draws, baseline=None).query("defence == 'drop'")
    assert rows.set_index(["attack", "metric"]).value.to_dict() == {
        ("clean", "accuracy"): 0.75,
        ("tva", "accuracy"): 0.5,
        ("tva", "success_rate"): (1 / 2 + 1 / 4) / 2,
        ("clean", "accuracy_recovered"): -0.25,
        ("tva", "accuracy_recovered"): 0.25,
    }
    assert set(rows.draws) == {2}


def score_verification(labels, clean, attacked):
    samples = [Sample(id=f"v{index}", path="", split="test", label=label) for index, label in enumerate(labels)]
    templates = {"clean": clean, "pgd": attacked}
    outcomes = [make_outcome(name, samples, {"net": np.c_[values]}) for name, values in templates.items()]
    return make_result_rows(outcomes, task="verification", baseline=None).set_index(["attack", "metric"])


def test_an_attacked_clip_is_verified_against_the_same_person_s_other_clean_clips():
    # The first person's clips are moved together, so they would still match one another. The third has one clip.
    rows = score_verification([0, 0, 1, 1, 2], clean=[0, 0.5, 10, 12, 20], attacked=[19.6, 19.7, 10, 12, 20])
    assert rows.value["clean", "accuracy"] == 0.5
    assert (rows.value["pgd", "success_rate"], rows.n["pgd", "success_rate"]) == (1, 2)
    assert (rows.value["clean", "false_matches"], rows.value["pgd", "false_matches"]) == pytest.approx((0, 2 / 15))
    with pytest.raises(TvaError, match="two test clips of one person"):
        score_verification([0, 1], [0, 1], [0, 1])


def test_the_clips_of_one_person_form_one_cluster():
    labels = np.repeat(np.arange(6), 3)
    row = score_verification(labels.tolist(), 10 * labels, 10 * labels + 5).loc["pgd", "success_rate"]
    assert (row.value, row.n) == (1, 18)
    assert row.ci_low == pytest.approx(stats.binomtest(6, 6).proportion_ci(method="wilson").low)


def test_results_read_back_and_a_file_without_the_optional_columns_opens(tmp_path):
    rows = make_attack_detection_rows({"pgd": 3})
    write_results(rows, tmp_path / "results.csv")
    pd.testing.assert_frame_equal(read_results(tmp_path / "results.csv"), rows)
    pd.read_csv(tmp_path / "results.csv", dtype=str).drop(columns=list(OPTIONAL_COLUMNS)).to_csv(tmp_path / "old.csv")
    older = read_results(tmp_path / "old.csv")
    pd.testing.assert_frame_equal(older.drop(columns=list(OPTIONAL_COLUMNS)), rows.drop(columns=list(OPTIONAL_COLUMNS)))
