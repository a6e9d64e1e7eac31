"""The verdict takes each video's worst case, and is never `robust` while a check fails."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_results import make_classification_outcome

from tva.metrics import verdict
from tva.metrics.classification import list_correct_predictions
from tva.metrics.verdict import Evidence, compare_victims, judge_victim

COUNT = 20


@pytest.fixture(autouse=True)
def without_gradient_checks(monkeypatch):
    """They have their own tests, and need the measurements of a real attack."""
    monkeypatch.setattr(verdict, "evaluate_white_box_checks", lambda measurements: [])


def make_evidence(threat="white-box", count=COUNT, victim="net", **failures):
    """`failures` has the indices of the videos that each attack flips. The labels alternate between two classes."""
    outcomes = {}
    for attack in dict.fromkeys(["clean", "noise", *failures]):
        is_correct = [index not in failures.get(attack, ()) for index in range(count)]
        outcome = make_classification_outcome(name := attack.replace("_", "-"), {victim: is_correct})
        samples = [sample.model_copy(update={"label": index % 2}) for index, sample in enumerate(outcome.samples)]
        logits = [np.roll(row, index % 2) for index, row in enumerate(outcome.predictions[victim])]
        outcomes[name] = replace(outcome, samples=samples, predictions={victim: logits})
    return Evidence(victim, outcomes, threat)


def list_failed_checks(result):
    return [check["name"] for check in result["checks"] if not check["passed"]]


def test_the_score_is_the_per_video_worst_case_of_the_threat_model():
    failures = {"first": range(6), "second": range(4, 10), "white_box": range(18)}
    transfer, white_box = (judge_victim(make_evidence(threat, **failures)) for threat in ("transfer", "white-box"))
    assert (transfer["attacked"]["value"], white_box["attacked"]["value"]) == (0.5, 0.1)
    assert (transfer["white_box"]["value"], white_box["transfer"]["value"]) == (0.1, 0.5)


def test_an_attack_that_corrects_a_clean_error_earns_nothing():
    assert judge_victim(make_evidence(clean=[0], white_box=[]))["attacked"]["value"] == 0.95


@pytest.mark.parametrize(
    ("evidence", "expected", "failed_checks"),
    [
        (make_evidence(strong=[], white_box=[0]), "robust", []),
        (make_evidence(strong=[], white_box=range(5)), "vulnerable", []),
        (make_evidence(strong=[1], white_box=[0]), "inconclusive", ["white-box is the strongest"]),
        (make_evidence(strong=range(15), white_box=[]), "vulnerable", ["white-box is the strongest"]),
        (make_evidence("transfer", strong=[]), "inconclusive", ["white-box attack"]),
        (make_evidence(count=6, white_box=[]), "inconclusive", ["enough videos"]),
        (make_evidence(clean=range(1, COUNT, 2), white_box=[]), "inconclusive", ["predictions depend on the input"]),
    ],
)
def test_the_verdict_follows_the_score_and_the_checks(evidence, expected, failed_checks):
    result = judge_victim(evidence)
    assert (result["verdict"], list_failed_checks(result)) == (expected, failed_checks)


def test_skipping_most_videos_is_inconclusive():
    evidence = make_evidence(white_box=[])
    evidence.outcomes["clean"].expected_count = 100
    assert list_failed_checks(judge_victim(evidence)) == ["enough videos"]


def test_two_victims_are_compared_video_by_video():
    hardened = make_evidence(victim="hardened", strong=range(2), white_box=range(10))
    comparison = compare_victims(hardened, make_evidence(strong=range(12), white_box=range(20)))
    assert [comparison[name]["value"] for name in ("clean", "transfer", "white_box")] == pytest.approx([0, 0.5, 0.5])
    assert 0 < comparison["transfer"]["ci_low"] < 0.5 < comparison["transfer"]["ci_high"]
    assert compare_victims(hardened, make_evidence(count=10, strong=[])) is None


def test_a_multi_label_prediction_is_its_set_of_labels():
    clean = replace(make_classification_outcome("clean", {"net": [1, 1]}), multi_label_victims=["net"])
    clean.predictions = {"net": [np.array([9.0, 1, -1]), np.array([1.0, 9, -1])]}
    attacked = replace(clean, predictions={"net": [np.array([9.0, -1, -1]), np.array([2.0, 3, -1])]})
    assert list(list_correct_predictions(attacked, clean, "net").values()) == [True, True]
    attacked.samples = clean.samples = [sample.model_copy(update={"label": None}) for sample in clean.samples]
    assert list(list_correct_predictions(attacked, clean, "net").values()) == [False, True]
