import json

import pytest

from tva.errors import TvaError
from tva.metrics.opentad_files import score_files

JUMP = {"segment": [0, 4], "label": "Jump"}
DETECTION = JUMP | {"score": 0.9}
DATABASE = {
    "a": {"subset": "validation", "duration": 20, "annotations": [JUMP, {"segment": [9, 12], "label": "Ambiguous"}]},
    "b": {"subset": "validation", "annotations": [JUMP]},
    "c": {"subset": "training", "annotations": [JUMP]},
    "d": {"subset": "testing"},
}


@pytest.fixture
def score_results(tmp_path):
    def write_and_score(results, subset=None, database=DATABASE):
        text = results if isinstance(results, str) else json.dumps({"results": results})
        (tmp_path / "detections.json").write_text(text, encoding="utf-8-sig")
        (tmp_path / "labels.json").write_text(json.dumps({"database": database}))
        return score_files(tmp_path / "detections.json", tmp_path / "labels.json", [0.5, 0.9], subset)

    return write_and_score


def test_the_detected_subset_is_scored_whole_and_ambiguous_is_no_class(score_results):
    assert score_results({"a": [DETECTION | {"segment": [0, 3]}]}) == {
        "tiou": [0.5, 0.9],
        "mAP": [0.5, 0],
        "average_mAP": 0.25,
        "subset": "validation",
        "videos": 2,
        "videos_without_detections": 1,
        "videos_outside_subset": 0,
    }


def test_detections_outside_the_named_subset_are_false_positives(score_results):
    scores = score_results({"a": [DETECTION], "c": [DETECTION | {"score": 0.1}]}, "training")
    assert (scores["average_mAP"], scores["videos_outside_subset"]) == (0.5, 1)


def test_no_detections_score_zero(score_results):
    assert score_results({"a": []})["mAP"] == score_results({}, "validation")["mAP"] == [0, 0]


@pytest.mark.parametrize(
    ("results", "subset", "message"),
    [
        ({"a": [DETECTION], "c": [DETECTION]}, None, r"name one of \['training', 'validation'\]"),
        ({"a": [DETECTION]}, "validaton", "did you mean 'validation'"),
        ({"d": [DETECTION]}, None, "subset 'testing' .* no ground-truth"),
        ({"a.mp4": [DETECTION]}, "validation", "no video .* 'a.mp4'"),
        ({"a": [DETECTION | {"label": 0}]}, None, "no label .* 'Jump'"),
        ({"a": [JUMP]}, None, r"detections.json .* results\.a\.0\.score"),
        ({"a": [DETECTION | {"score": float("nan")}]}, None, "finite"),
        ({"a": [DETECTION | {"segment": [1]}]}, None, "segment"),
        ("{}", None, "results: Field required"),
        ('{"results": ', None, "Invalid JSON"),
    ],
)
def test_invalid_detections_are_named(score_results, results, subset, message):
    with pytest.raises(TvaError, match=message):
        score_results(results, subset)


def make_files(true_labels, detected_labels):
    """Return perfect detections and their database, with one segment per label."""
    annotations, detections = (
        [{"segment": [5 * index, 5 * index + 4], "label": label, "score": 1} for index, label in enumerate(labels)]
        for labels in (true_labels, detected_labels)
    )
    return {"results": {"a": detections}, "database": {"a": {"subset": "test", "annotations": annotations}}}


@pytest.mark.parametrize(
    ("true_labels", "detected_labels"),
    [
        (["Long jump", "Pole vault", "Diving"], ["Long_jump", "Pole_vault", "Diving"]),
        (["LongJump", "Café"], [" long-jump", "CAFE\u0301"]),
        ([0, 1, 2], [0, 1, 2]),
        ([0, "1", 2, -1], ["0", 1.0, "02", "-1"]),
        (["Diving", "ambiguous"], ["Diving", "Ambiguous"]),
    ],
)
def test_labels_match_across_spellings_and_types(score_results, true_labels, detected_labels):
    assert score_results(**make_files(true_labels, detected_labels))["average_mAP"] == 1


@pytest.mark.parametrize(
    ("true_labels", "detected_labels", "message"),
    [
        (["Diving", "Golf", "Long jump"], ["Diving", "Broad jump"], "'Broad jump' is not, and 'Long jump' is never"),
        ([1, 2, 3], [0, 1, 2], "0 is not, and '3' is never"),
        ([0, 1, 2], [1, 2, 3], "3 is not, and '0' is never"),
        (["Diving", "Golf"], [0, 1], "no label .* 0 is not.* class names or integers"),
        (["Long jump", "Long jump"], ["Long jump", "Long jmp"], "'Long jmp' .* did you mean 'Long jump'"),
        (["Long jump", "Long_jump"], ["Long jump"], "'Long_jump' is also spelt 'Long jump'"),
    ],
)
def test_labels_that_match_in_part_are_named(score_results, true_labels, detected_labels, message):
    with pytest.raises(TvaError, match=message):
        score_results(**make_files(true_labels, detected_labels))


def test_a_class_without_ground_truth_is_ignored_with_a_warning(score_results, caplog):
    assert score_results(**make_files(["class 11"], ["class 11", "class 12"]))["average_mAP"] == 1
    assert "['class 12']" in caplog.text


def test_an_undetected_class_scores_zero(score_results):
    assert score_results(**make_files(["Diving", "Golf"], ["Diving"]))["average_mAP"] == 0.5


@pytest.mark.parametrize("subset", [None, "VAL"])
@pytest.mark.parametrize("spelling", ["Validation", " validation ", "val"])
def test_spellings_of_one_subset_are_scored_together(score_results, spelling, subset):
    scores = score_results({"a": [DETECTION]}, subset, DATABASE | {"b": {"subset": spelling, "annotations": [JUMP]}})
    assert (scores["subset"], scores["videos"], scores["average_mAP"]) == ("validation", 2, 0.5)


def test_a_custom_subset_is_scored_alone(score_results):
    database = {name: {"subset": f"holdout {name}", "annotations": [JUMP]} for name in "ab"}
    scores = score_results({"a": [DETECTION]}, database=database)
    assert (scores["subset"], scores["videos"], scores["average_mAP"]) == ("holdout a", 1, 1)


@pytest.mark.parametrize(
    ("video", "message"),
    [
        ({"subset": "validaton", "annotations": [JUMP]}, "'b' has the unknown subset 'validaton'"),
        ({"annotations": [JUMP]}, "'b' has no `subset`"),
        ({"subset": "validation", "annotation": [JUMP]}, "'b' has no `annotations`"),
    ],
)
def test_a_video_that_would_be_omitted_by_mistake_is_named(score_results, video, message):
    with pytest.raises(TvaError, match=message):
        score_results({"a": [DETECTION]}, database=DATABASE | {"b": video})


@pytest.mark.parametrize(("detected", "annotated"), [("b.mp4", "b"), ("B", "b"), ("clips\\b.avi", "b"), ("e", "e.mp4")])
def test_video_names_that_match_in_part_are_named(score_results, detected, annotated):
    with pytest.raises(TvaError, match="is also spelt"):
        score_results({"a": [DETECTION], detected: [DETECTION]}, database=DATABASE | {annotated: DATABASE["b"]})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TvaError, match=r"cannot read .*absent.json"):
        score_files(tmp_path / "absent.json", tmp_path, [0.5])
