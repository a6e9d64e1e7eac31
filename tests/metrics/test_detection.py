import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tva.errors import TvaError
from tva.metrics.detection import compute_map_by_threshold, match_detections
from tva.metrics.detection_bootstrap import compute_resampled_map
from tva.metrics.opentad_files import score_files


def compute_reference_map(truth, detections, threshold):
    """Compute mAP from its definition, with loops."""
    precisions = []
    for label in {row[2] for rows in truth for row in rows}:
        unmatched = [[row for row in rows if row[2] == label] for rows in truth]
        positives = sum(map(len, unmatched))
        candidates = [(video, row) for video, rows in enumerate(detections) for row in rows if row[3] == label]
        true_positives = []
        for video, (start, end, _, _) in sorted(candidates, key=lambda pair: -pair[1][2]):
            overlaps = [
                max(0, min(end, b) - max(start, a)) / (max(end, b) - min(start, a)) for a, b, _ in unmatched[video]
            ]
            true_positives.append(max(overlaps, default=0) >= threshold)
            if true_positives[-1]:
                unmatched[video].pop(int(np.argmax(overlaps)))
        precision = np.cumsum(true_positives) / np.arange(1, len(true_positives) + 1)
        precisions.append(sum(precision[rank:].max() for rank in np.flatnonzero(true_positives)) / positives)
    return np.mean(precisions)


def make_overlapping_videos(seed):
    """Return heavily overlapping segments, so that detections compete for them."""
    rng = np.random.default_rng(seed)

    def draw_segments(count):
        return np.sort(rng.uniform(0, 10, (count, 2)))

    truth = [np.column_stack([draw_segments(n), rng.integers(3, size=n)]) for n in [3, *rng.integers(6, size=4)]]
    detections = [
        np.column_stack([draw_segments(n), rng.random(n), rng.integers(4, size=n)]) for n in rng.integers(20, size=5)
    ]
    return truth, detections


@given(st.integers(0, 10_000))
def test_map_follows_its_definition(seed):
    truth, detections = make_overlapping_videos(seed)
    expected = [compute_reference_map(truth, detections, threshold) for threshold in (0.5, 0.1, 0.8)]
    assert compute_map_by_threshold(match_detections(truth, detections, (0.5, 0.1, 0.8))) == pytest.approx(
        expected, abs=1e-12
    )


@given(st.integers(0, 10_000), st.lists(st.integers(0, 4), max_size=6))
def test_a_resample_scores_as_the_repeated_videos_do(seed, indices):
    truth, detections = make_overlapping_videos(seed)
    indices = [0, *indices]
    expected = [
        compute_reference_map([truth[index] for index in indices], [detections[index] for index in indices], threshold)
        for threshold in (0.2, 0.6)
    ]
    resampled = compute_resampled_map(
        match_detections(truth, detections, (0.2, 0.6)), np.bincount(indices, minlength=5)[:, None]
    )
    assert resampled[:, 0] == pytest.approx(expected, abs=1e-6)


def test_a_resample_without_ground_truth_is_undefined():
    rankings = match_detections([[[0, 1, 0]], []], [[[0, 1, 0.9, 0]], []], [0.5])
    np.testing.assert_array_equal(compute_resampled_map(rankings, np.array([[2, 0], [0, 2]])), [[1, np.nan]])


def test_repeated_and_empty_ground_truth_is_dropped():
    truth = [[[0, 4, 0], [0.0005, 4, 0], [6, 6, 0], [7, 7, 1]]]
    assert compute_map_by_threshold(match_detections(truth, [[[0, 2, 0.9, 0]]], [0.5, 0.6])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("truth", "detections", "tiou", "message"),
    [
        ([[[3, 3, 0]]], [[]], [0.5], "ground-truth"),
        ([[[0, 1, 0]]], [[[0, 1, np.nan, 0]]], [0.5], "NaN"),
        ([[[0, 1, 0]]], [[]], [50], "thresholds"),
        ([[[0, 1, 0]]], [[]], [], "thresholds"),
    ],
)
def test_undefined_map_is_an_error(truth, detections, tiou, message):
    with pytest.raises(TvaError, match=message):
        match_detections(truth, detections, tiou)


@pytest.fixture(params=["thumos", "charades", "ties"])
def case(request, shared):
    return json.loads((shared / "reference/opentad/map.json").read_text())["cases"][request.param]


@pytest.mark.opentad
def test_files_score_as_in_opentad(case, tmp_path):
    database = {
        name: {"subset": "validation", "annotations": [{"segment": row[:2], "label": f"c{row[2]}"} for row in rows]}
        for name, rows in case["ground_truth"].items()
    }
    results = {
        name: [{"segment": row[:2], "score": row[2], "label": f"c{row[3]}"} for row in rows]
        for name, rows in case["predictions"].items()
    }
    (tmp_path / "labels.json").write_text(json.dumps({"database": database}))
    (tmp_path / "detections.json").write_text(json.dumps({"results": results}))
    scores = score_files(tmp_path / "detections.json", tmp_path / "labels.json", case["tiou_thresholds"])
    expected = case.get("expected_later_first", case["expected"])
    assert scores["mAP"] == pytest.approx(expected["mAP"], abs=1e-9)
    assert scores["average_mAP"] == pytest.approx(expected["average_mAP"], abs=1e-9)


@pytest.mark.opentad
@pytest.mark.parametrize("case", ["thumos", "charades"], indirect=True)
def test_a_subset_scores_as_in_the_papers_evaluator(case):
    names = [name for name in case["subset"]["videos"] if case["ground_truth"].get(name)]
    truth, detections = ([case[field].get(name, []) for name in names] for field in ("ground_truth", "predictions"))
    scores = compute_map_by_threshold(match_detections(truth, detections, case["tiou_thresholds"]))
    assert scores == pytest.approx(case["subset"]["expected"]["mAP"], abs=1e-9)
