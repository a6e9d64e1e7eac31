"""Metrics of multiple-choice answers, for each task and as the macro average over tasks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tva.errors import TvaError
from tva.metrics.clusters import VideoClusters
from tva.metrics.estimate import Estimate, average_estimates
from tva.metrics.outcome import Outcome
from tva.names import CLEAN, UNDEFENDED

UNPARSED = -1


class Answer(NamedTuple):
    clip: str
    question: str
    correct: bool
    unparsed: bool


def estimate_metrics(
    outcome: Outcome, clean: Outcome, victim: str, clusters: VideoClusters, undefended: Outcome | None = None
) -> Iterator[tuple[str, str, Estimate]]:
    """Yield metric, task and estimate. The empty task is the mean over the tasks where the metric is defined.

    `undefended` is the clean, undefended outcome, which questions without an answer need if `clean` has a defence.
    """
    reference = undefended or clean
    tasks = _group_answers(outcome, reference, victim)
    is_labelled = all(question.answer is not None for sample in outcome.samples for question in sample.questions)
    primary_metric = "accuracy" if is_labelled else "agreement"
    events = {
        primary_metric: {task: {answer: answer.correct for answer in answers} for task, answers in tasks.items()},
        "unparsed": {task: {answer: answer.unparsed for answer in answers} for task, answers in tasks.items()},
    }
    if outcome.attack != CLEAN:
        clean_tasks = _group_answers(clean, reference, victim).values()
        clean_correct = {answer.question for answers in clean_tasks for answer in answers if answer.correct}
        events["success_rate"] = {
            task: {answer: not answer.correct for answer in answers if answer.question in clean_correct}
            for task, answers in tasks.items()
        }
    for metric, task_events in events.items():
        rates = {task: _estimate_rate(task_events[task], clusters) for task in tasks}
        yield metric, "", _average_defined_rates(list(rates.values()))
        yield from ((metric, task, rate) for task, rate in rates.items())


def list_correct_answers(outcome: Outcome, reference: Outcome, victim: str) -> dict[str, np.ndarray]:
    """Return, by video id, whether each of its questions is answered correctly.

    For a question without an answer, the correct option is the victim's choice in `reference`, the clean, undefended
    outcome. If that is unparsed, no option is correct.
    """
    choices, reference_choices = _list_choices(outcome, victim), _list_choices(reference, victim)
    correct = {}
    for sample in outcome.samples:
        if reference.defence != UNDEFENDED and any(question.answer is None for question in sample.questions):
            raise TvaError(f"agreement needs the undefended outcome as reference; got defence={reference.defence!r}")
        expected = [
            reference_choices[sample.id][index] if question.answer is None else question.answer
            for index, question in enumerate(sample.questions)
        ]
        correct[sample.id] = np.equal(choices[sample.id], expected) & np.not_equal(expected, UNPARSED)
    return correct


def _list_choices(outcome: Outcome, victim: str) -> dict[str, list[int]]:
    """Return the validated option indices by video id."""
    choices_by_video = {}
    for sample, choices in zip(outcome.samples, outcome.predictions[victim], strict=True):
        if np.shape(choices) != (len(sample.questions),):
            raise TvaError(f"victim {victim!r} did not give one answer for each question about {sample.id!r}")
        choices_by_video[sample.id] = np.asarray(choices).tolist()
        for question, choice in zip(sample.questions, choices_by_video[sample.id], strict=True):
            if choice not in range(UNPARSED, len(question.options)):
                raise TvaError(f"victim {victim!r} chose option {choice}, which question {question.id!r} does not have")
    return choices_by_video


def _group_answers(outcome: Outcome, reference: Outcome, victim: str) -> dict[str, list[Answer]]:
    """Return the answers of every expected task, even one whose clips were all skipped."""
    tasks: dict[str, list[Answer]] = {task: [] for task in outcome.expected_by_task}
    choices, correct = _list_choices(outcome, victim), list_correct_answers(outcome, reference, victim)
    for sample in outcome.samples:
        for question, choice, is_correct in zip(sample.questions, choices[sample.id], correct[sample.id], strict=True):
            if not question.task or question.task not in tasks:
                raise TvaError(f"question {question.id!r} has the task {question.task!r}, which is not an expected one")
            tasks[question.task].append(Answer(sample.id, question.id, bool(is_correct), choice == UNPARSED))
    return tasks


def _estimate_rate(events: dict[Answer, bool], clusters: VideoClusters) -> Estimate:
    rate = clusters.estimate_pooled_mean([answer.clip for answer in events], list(events.values()), "rate")
    return replace(rate, questions=frozenset(answer.question for answer in events))


def _average_defined_rates(rates: list[Estimate]) -> Estimate:
    defined = [rate for rate in rates if rate.questions]
    if not defined:
        return rates[0]
    mean = average_estimates(defined)
    # A task with one clip has no variance within it, so its deviation is taken from the mean over tasks.
    single_clip_deviations = sum(rate.weights * (rate.value - mean.value) for rate in defined if len(rate.videos) == 1)
    return replace(mean, deviations=mean.deviations + single_clip_deviations / len(defined))
