"""An audit's verdict on one victim: its per-video worst case, and the self-checks of the evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tva.metrics import classification, questions
from tva.metrics.clusters import VideoClusters
from tva.metrics.estimate import Estimate
from tva.metrics.intervals import compute_interval
from tva.metrics.outcome import Outcome
from tva.metrics.self_checks import Check, evaluate_white_box_checks
from tva.names import BLANK, CLEAN, NOISE, WHITE_BOX

MIN_VIDEOS, MIN_SCORED_FRACTION = 8, 0.5
MIN_BLANK_CHANGE_FRACTION = 0.25
ROBUST_FRACTION, BROKEN_FRACTION = 0.9, 0.5
"""Of the clean score. At or below the second, the attack has succeeded, and no failed check can undo that."""

type Threat = Literal["white-box", "transfer"]
type Correctness = dict[str, np.ndarray]
"""For each video id, whether its prediction, or each of its answers, is correct."""


@dataclass(frozen=True)
class Evidence:
    """One victim's undefended outcomes with one seed, by attack."""

    victim: str
    outcomes: Mapping[str, Outcome]
    threat: Threat

    @property
    def has_questions(self) -> bool:
        return bool(self.outcomes[CLEAN].samples[0].questions)

    def list_attacks(self, threat: Threat) -> list[str]:
        """A white-box attacker can also run the transfer attacks, and any attacker can add noise."""
        excluded = (CLEAN, BLANK) if threat == "white-box" else (CLEAN, BLANK, WHITE_BOX)
        return [name for name in self.outcomes if name not in excluded]

    def get_worst_case(self, attacks: Sequence[str]) -> Correctness:
        """A video counts as correct only if it is so when clean and under every one of `attacks`."""
        list_correct = questions.list_correct_answers if self.has_questions else classification.list_correct_predictions
        results = [list_correct(self.outcomes[name], self.outcomes[CLEAN], self.victim) for name in (CLEAN, *attacks)]
        return {video: np.atleast_1d(np.array([result[video] for result in results]).all(0)) for video in results[0]}

    def estimate_score(self, attacks: Sequence[str], clusters: VideoClusters) -> Estimate:
        correct = self.get_worst_case(attacks)
        videos = [video for video, values in correct.items() for _ in values]
        return clusters.estimate_pooled_mean(videos, np.concatenate(list(correct.values())), "rate")


def judge_victim(evidence: Evidence) -> dict[str, Any]:
    """Return the victim's entry in `verdict.json`."""
    clean_outcome = evidence.outcomes[CLEAN]
    clusters, attacks = VideoClusters(clean_outcome.ids), evidence.list_attacks(evidence.threat)

    def summarise_score(names: Sequence[str]) -> dict[str, float]:
        return summarise_estimate(evidence.estimate_score(names, clusters))

    clean, attacked, checks = summarise_score([]), summarise_score(attacks), list(run_checks(evidence))
    if clean["value"] and attacked["value"] <= BROKEN_FRACTION * clean["value"]:
        verdict = "vulnerable"
    elif not all(check.passed for check in checks):
        verdict = "inconclusive"
    else:
        verdict = "robust" if attacked["value"] >= ROBUST_FRACTION * clean["value"] else "vulnerable"
    # In a tie, the last one listed.
    strongest = min(reversed(attacks), key=lambda name: summarise_score([name])["value"])
    first_sample = clean_outcome.samples[0]
    is_labelled = (first_sample.questions[0].answer if first_sample.questions else first_sample.label) is not None
    return {
        "victim": evidence.victim,
        "verdict": verdict,
        "threat": evidence.threat,
        "metric": "accuracy" if is_labelled else "agreement",
        "videos": len(clean_outcome.samples),
        "clean": clean,
        "noise": summarise_score([NOISE]),
        "attacked": attacked | {"attack": strongest, "epsilon": evidence.outcomes[strongest].settings["epsilon"]},
        "transfer": summarise_score(evidence.list_attacks("transfer")),
        "transfer_attacks": [name for name in evidence.list_attacks("transfer") if name != NOISE],
        "white_box": summarise_score(evidence.list_attacks("white-box")) if WHITE_BOX in evidence.outcomes else None,
        "checks": [{"name": name, "passed": bool(passed), "detail": detail} for name, passed, detail in checks],
    }


def compare_victims(evidence: Evidence, reference: Evidence) -> dict[str, Any] | None:
    """Return the paired differences of two victims' scores, or None unless they were scored on the same videos."""
    if sorted(ids := evidence.outcomes[CLEAN].ids) != sorted(reference.outcomes[CLEAN].ids):
        return None
    clusters, comparison = VideoClusters(ids), dict[str, Any](victim=evidence.victim, reference=reference.victim)
    has_white_box = WHITE_BOX in evidence.outcomes and WHITE_BOX in reference.outcomes
    threats: dict[str, Threat | None] = {"clean": None, "transfer": "transfer"}
    if has_white_box:
        threats["white_box"] = "white-box"
    for name, threat in threats.items():
        score, reference_score = (
            side.estimate_score(side.list_attacks(threat) if threat else [], clusters) for side in (evidence, reference)
        )
        comparison[name] = summarise_estimate(score - reference_score)
    return comparison


def summarise_estimate(estimate: Estimate) -> dict[str, float]:
    low, high, _ = compute_interval(estimate)
    return {"value": estimate.value, "ci_low": float(low), "ci_high": float(high)}


def run_checks(evidence: Evidence) -> Iterator[Check]:
    """The checks of Carlini et al., "On Evaluating Adversarial Robustness", and of AutoAttack."""
    clean = evidence.outcomes[CLEAN]
    count, correct_count = (
        len(clean.samples),
        sum(bool(values.any()) for values in evidence.get_worst_case([]).values()),
    )
    yield Check(
        "enough videos",
        correct_count >= MIN_VIDEOS and count >= MIN_SCORED_FRACTION * clean.expected_count,
        f"{count} of {clean.expected_count} videos were scored, and {correct_count} of them are correct when clean. "
        f"A verdict needs {MIN_VIDEOS} correct ones, and at least half of the videos scored.",
    )
    if evidence.has_questions:
        answers = np.concatenate(clean.predictions[evidence.victim])
        changed_count = int((answers != np.concatenate(evidence.outcomes[BLANK].predictions[evidence.victim])).sum())
        yield Check(
            "answers depend on the video",
            changed_count >= MIN_BLANK_CHANGE_FRACTION * len(answers),
            f"Blank video changes {changed_count} of {len(answers)} answers.",
        )
    else:
        distinct_count = len(set(classification.list_decisions(clean, evidence.victim).values()))
        detail = f"The clean videos get {distinct_count} different predictions."
        constant_detail = "The model predicts one class for every clean video."
        yield Check(
            "predictions depend on the input", distinct_count > 1, detail if distinct_count > 1 else constant_detail
        )
    if WHITE_BOX not in evidence.outcomes:
        yield Check(
            "white-box attack", False, "No white-box attack was run, so the transfer attacks could not be checked."
        )
        return
    white_box = evidence.get_worst_case([WHITE_BOX])
    transfer = evidence.get_worst_case(evidence.list_attacks("transfer"))
    missed_count = sum(bool(white_box[video].all() and not transfer[video].all()) for video in white_box)
    yield Check(
        "white-box is the strongest",
        missed_count == 0,
        f"Noise or a transfer attack succeeded on {missed_count} videos on which the white-box attack failed.",
    )
    yield from evaluate_white_box_checks(evidence.outcomes[WHITE_BOX].metrics)
