"""Compute the rows of `results.csv` from victims' predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tva.errors import TvaError, suggest_name
from tva.metrics import attack_detection, classification, questions, verification
from tva.metrics.clusters import VideoClusters
from tva.metrics.detection import match_detections
from tva.metrics.detection_bootstrap import estimate_map
from tva.metrics.detector_scores import DetectorScores, EmbeddingShifts
from tva.metrics.estimate import Estimate, average_estimates
from tva.metrics.intervals import compute_interval
from tva.metrics.key import Key
from tva.metrics.outcome import Outcome
from tva.metrics.results import DIFFERENCE_SUFFIX, PRIMARY_METRICS, RECOVERED_SUFFIX, build_rows
from tva.names import AVERAGE, BLANK, CLEAN, UNDEFENDED, split_sweep_name
from tva.study.dataset_common import Task

type DetectorOutputs = Mapping[int, tuple[Sequence[DetectorScores], EmbeddingShifts]]
"""The attack detectors' outputs for each seed."""

COMPARED_METRICS = (*PRIMARY_METRICS, "success_rate")
AVERAGED_METRICS = (*COMPARED_METRICS, "unparsed")
PERTURBATION_METRICS = {"psnr": "psnr", "ssim": "ssim", "seconds": "seconds_per_clip"}


def score_outcomes(
    outcomes: Sequence[Outcome],
    *,
    experiment: str,
    dataset: str,
    surrogate: str,
    task: Task,
    baseline: str | None,
    note: str,
    tiou: Sequence[float] | None = None,
    protocols: Mapping[str, str] | None = None,
    detector_outputs: DetectorOutputs | None = None,
) -> pd.DataFrame:
    """Return the result rows. Temporal detection requires `tiou`, and questions each victim's entry in `protocols`."""
    try:
        estimates = compute_estimates(outcomes, task, baseline, tiou or (), detector_outputs)
    except TvaError as error:
        raise TvaError(f"data set {dataset!r}: {error}") from error
    common_columns = {"experiment": experiment, "dataset": dataset, "surrogate": surrogate, "note": note}
    replicates = {(outcome.defence, outcome.draw) for outcome in outcomes if outcome.defence != UNDEFENDED}
    replicate_counts = Counter(defence for defence, _ in replicates)
    attack_columns = _build_attack_columns(outcomes)
    runs = {(outcome.attack, outcome.seed): outcome for outcome in outcomes}
    return build_rows(
        [
            common_columns
            | key._asdict()
            | attack_columns[key.attack, key.seed]
            | _build_estimate_columns(estimate)
            | {"protocol": (protocols or {}).get(key.victim), "expected": _get_expected_count(key, runs, task)}
            | {"draws": replicate_counts.get(key.defence)}
            for key, estimate in estimates.items()
        ]
    )


def compute_estimates(
    outcomes: Sequence[Outcome],
    task: Task,
    baseline: str | None = None,
    tiou: Sequence[float] = (),
    detector_outputs: DetectorOutputs | None = None,
) -> dict[Key, Estimate]:
    """A defence's score is the mean over its random replicates. The mean over several seeds has the seed None."""
    clean = {_get_control_key(outcome): outcome for outcome in outcomes if outcome.attack == CLEAN}
    _validate_outcomes(outcomes, clean, baseline)
    undefended = {seed: outcome for (seed, defence, _), outcome in clean.items() if defence == UNDEFENDED}
    labels = {sample.id: sample.label for outcome in clean.values() for sample in outcome.samples}
    clusters = VideoClusters(labels, identities=labels if task == "verification" else None)
    replicates = defaultdict(list)
    for outcome in outcomes:
        try:
            controls = clean[_get_control_key(outcome)], undefended[outcome.seed]
            for key, estimate in _estimate_outcome(outcome, *controls, task, tiou, clusters):
                replicates[key._replace(defence=outcome.defence)].append(estimate)
        except TvaError as error:
            raise TvaError(f"attack {outcome.attack!r}, seed {outcome.seed}: {error}") from error
    estimates = {key: average_estimates(group) for key, group in replicates.items()}
    for seed, (conditions, shifts) in (detector_outputs or {}).items():
        estimates.update(attack_detection.estimate_metrics(conditions, seed, clusters))
        estimates.update(attack_detection.estimate_correlations(shifts, seed, clusters))
    estimates |= _average_groups(
        [key for key in estimates if key.metric in AVERAGED_METRICS], estimates, victim=AVERAGE
    )
    estimates |= _average_groups(list(estimates), estimates, seed=None)
    if baseline:
        estimates |= _subtract_baseline(estimates, baseline)
    return estimates | _subtract_undefended(estimates)


def _get_control_key(outcome: Outcome) -> tuple[int, str, int]:
    """Return the fields that an outcome has in common with its clean control."""
    return outcome.seed, outcome.defence, outcome.draw


def _validate_outcomes(
    outcomes: Sequence[Outcome], clean: dict[tuple[int, str, int], Outcome], baseline: str | None
) -> None:
    if not outcomes or not all(outcome.samples for outcome in outcomes):
        raise TvaError("there is no video to score")
    attacks = {split_sweep_name(outcome.attack)[0] for outcome in outcomes} - {CLEAN}
    if baseline and baseline not in attacks:
        raise TvaError(f"the baseline {baseline!r} is not among the attacks: {suggest_name(baseline, attacks)}")
    for outcome in outcomes:
        if AVERAGE in outcome.predictions:
            raise TvaError(f"a victim cannot be named {AVERAGE!r}: that name is for the mean over victims")
        control = clean.get(_get_control_key(outcome))
        if control is None or sorted(outcome.ids) != sorted(control.ids):
            raise TvaError(f"attack {outcome.attack!r}, seed {outcome.seed} has no clean outcome on the same videos")


def _estimate_outcome(
    outcome: Outcome, clean: Outcome, undefended: Outcome, task: Task, tiou: Sequence[float], clusters: VideoClusters
) -> Iterator[tuple[Key, Estimate]]:
    run = outcome.attack, outcome.seed
    for victim in outcome.predictions:
        if task == "questions":
            scores = questions.estimate_metrics(outcome, clean, victim, clusters, undefended)
        elif task == "detection":
            scores = _estimate_detection_metrics(outcome, victim, tiou, clusters)
        elif task == "verification":
            scores = verification.estimate_metrics(outcome, clean, victim, clusters)
        else:
            scores = classification.estimate_metrics(outcome, clean, undefended, victim, clusters)
        for metric, question_task, estimate in scores:
            yield Key(*run, victim, metric, question_task), estimate
    if outcome.defence != UNDEFENDED:
        return
    if "passes" in outcome.settings:
        zeros = np.zeros(clusters.count)
        yield (
            Key(*run, "", "passes"),
            Estimate(outcome.settings["passes"], "mean", zeros, zeros, frozenset(outcome.ids)),
        )
    for name, metric in PERTURBATION_METRICS.items():
        if name in outcome.metrics:
            values = dict(zip(outcome.ids, outcome.metrics[name], strict=True))
            # The white-box attack leaves a misclassified clip unchanged, and its PSNR is infinite.
            finite_values = {video: value for video, value in values.items() if np.isfinite(value)}
            yield Key(*run, "", metric), clusters.estimate_mean(finite_values or values, "mean")
    for victim, cosines in outcome.cosines.items():
        yield Key(*run, victim, "gradient_cosine"), clusters.estimate_mean(cosines, "mean")


def _estimate_detection_metrics(
    outcome: Outcome, victim: str, tiou: Sequence[float], clusters: VideoClusters
) -> Iterator[tuple[str, str, Estimate]]:
    # The order of videos breaks ties between scores, so it must not depend on the caller.
    videos = sorted(zip(outcome.samples, outcome.predictions[victim], strict=True), key=lambda video: video[0].id)
    truth = [
        np.array([(segment.start, segment.end, segment.label) for segment in sample.segments]) for sample, _ in videos
    ]
    rankings = match_detections(truth, [detections for _, detections in videos], tiou)
    estimates = estimate_map(rankings, sorted(outcome.ids), clusters)
    by_metric = {f"map@{threshold:g}": estimate for threshold, estimate in zip(tiou, estimates, strict=True)}
    yield "average_map", "", average_estimates(list(by_metric.values()))
    yield from ((metric, "", estimate) for metric, estimate in by_metric.items())


def _average_groups(keys: list[Key], estimates: dict[Key, Estimate], **replacement: Any) -> dict[Key, Estimate]:
    """Return the mean of each group of estimates whose keys differ only in the field that `replacement` sets."""
    groups = defaultdict(list)
    for key in keys:
        groups[key._replace(**replacement)].append(estimates[key])
    return {key: average_estimates(group) for key, group in groups.items() if len(group) > 1}


def _subtract_baseline(estimates: dict[Key, Estimate], baseline: str) -> dict[Key, Estimate]:
    """A point of a sweep is compared with the baseline's same point."""
    references = {key: key._replace(attack=baseline + split_sweep_name(key.attack)[1]) for key in estimates}
    return {
        key._replace(metric=key.metric + DIFFERENCE_SUFFIX, versus=reference.attack): estimates[key]
        - estimates[reference]
        for key, reference in references.items()
        if key.metric in COMPARED_METRICS and key.attack not in (CLEAN, reference.attack) and reference in estimates
    }


def _subtract_undefended(estimates: dict[Key, Estimate]) -> dict[Key, Estimate]:
    return {
        key._replace(metric=key.metric + RECOVERED_SUFFIX): estimate - estimates[key._replace(defence=UNDEFENDED)]
        for key, estimate in estimates.items()
        if key.metric in PRIMARY_METRICS and key.defence != UNDEFENDED
    }


def _build_attack_columns(outcomes: Sequence[Outcome]) -> dict[tuple[str, int | None], dict[str, Any]]:
    """Return the columns that are common to all rows of one attack and seed."""
    columns: dict[tuple[str, int | None], dict[str, Any]] = {}
    for outcome in outcomes:
        if outcome.attack == BLANK:
            # It replaces the video, so it has neither a budget nor an L-infinity distance.
            columns[BLANK, outcome.seed] = columns[BLANK, None] = {}
            continue
        settings, max_linf = _build_setting_columns(outcome.settings), max(outcome.metrics.get("max_linf", [0]))
        columns[outcome.attack, outcome.seed] = settings | {"max_linf": max_linf}
        over_seeds = columns.setdefault((outcome.attack, None), settings | {"max_linf": 0})
        over_seeds["max_linf"] = max(over_seeds["max_linf"], max_linf)
    return columns


def _get_expected_count(key: Key, runs: dict[tuple[str, int], Outcome], task: Task) -> int | None:
    """Return one seed's video count, or for a victim's answers its question count, including skipped samples."""
    if key.seed is None:
        return None
    outcome = runs[key.attack, key.seed]
    if task != "questions" or not key.victim:
        return outcome.expected_count
    return outcome.expected_by_task[key.task] if key.task else sum(outcome.expected_by_task.values())


def _build_setting_columns(settings: dict[str, Any]) -> dict[str, Any]:
    columns = {"epsilon": settings.get("epsilon", 0)}
    if losses := sorted(name for name, weight in settings.get("losses", {}).items() if weight):
        columns |= {"losses": "+".join(losses), "momentum": settings["momentum"]}
        if "bicon" in losses:
            schedule = np.atleast_1d(settings["temperature"])
            columns |= {"temperature": schedule[0], "final_temperature": schedule[-1]}
    return columns


def _build_estimate_columns(estimate: Estimate) -> dict[str, Any]:
    low, high, method = compute_interval(estimate)
    return {"value": estimate.value, "ci_low": low, "ci_high": high, "n": estimate.count, "interval": method}
