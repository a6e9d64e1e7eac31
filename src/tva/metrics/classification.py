"""A classifier's metrics. The label of an unlabelled video is the victim's clean, undefended prediction."""

from collections.abc import Iterator

import numpy as np

from tva.errors import TvaError
from tva.metrics.clusters import VideoClusters
from tva.metrics.estimate import Estimate
from tva.metrics.outcome import Outcome
from tva.names import CLEAN


def estimate_metrics(
    outcome: Outcome, clean: Outcome, undefended: Outcome, victim: str, clusters: VideoClusters
) -> Iterator[tuple[str, str, Estimate]]:
    correct, clean_correct = (list_correct_predictions(condition, undefended, victim) for condition in (outcome, clean))
    yield "accuracy" if _is_labelled(outcome) else "agreement", "", clusters.estimate_mean(correct, "rate")
    if outcome.attack != CLEAN:
        successes = {video: not correct[video] for video in correct if clean_correct[video]}
        yield "success_rate", "", clusters.estimate_mean(successes, "rate")


def list_correct_predictions(outcome: Outcome, reference: Outcome, victim: str) -> dict[str, bool]:
    """For each video, whether its label is predicted or, without labels, the prediction equals that in `reference`."""
    decisions = list_decisions(outcome, victim)
    if _is_labelled(outcome):
        return {sample.id: sample.label in decisions[sample.id] for sample in outcome.samples}
    expected = list_decisions(reference, victim)
    return {video: decision == expected[video] for video, decision in decisions.items()}


def list_decisions(outcome: Outcome, victim: str) -> dict[str, tuple[int, ...]]:
    """Return each video's predicted classes: the top one, or for a multi-label victim all with a positive logit."""
    logits = np.array(outcome.predictions[victim]).reshape(len(outcome.samples), -1)
    if not (finite := np.isfinite(logits).all(1)).all():
        raise TvaError(f"victim {victim!r} gave NaN or infinity for {outcome.ids[finite.argmin()]!r}")
    is_multi_label = victim in outcome.multi_label_victims
    classes = (np.flatnonzero(row > 0) if is_multi_label else row.argmax(keepdims=True) for row in logits)
    return {video: tuple(indices.tolist()) for video, indices in zip(outcome.ids, classes, strict=True)}


def _is_labelled(outcome: Outcome) -> bool:
    return all(sample.label is not None for sample in outcome.samples)
