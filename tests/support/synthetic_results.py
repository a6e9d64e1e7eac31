"""Seeded outcomes of simulated attacks, for the tests of scoring and reporting."""

from collections import Counter

import numpy as np

from tva.datasets.manifest import Question, Sample, Segment
from tva.metrics.outcome import Outcome
from tva.metrics.scoring import score_outcomes

TIOU = (0.3, 0.5, 0.7)


def make_attack_settings(losses=("l1",), momentum=1.0, temperature=0.01):
    return {"epsilon": 8, "momentum": momentum, "losses": dict.fromkeys(losses, 1.0), "temperature": temperature}


def make_outcome(attack, samples, predictions, seed=0, **fields):
    attacked = attack not in ("clean", "blank")
    metrics = {"max_linf": 8.0, "psnr": 32.0, "ssim": 0.9, "seconds": 1.5} if attacked else {}
    defaults = {
        "settings": make_attack_settings(() if attack == "noise" else ("l1",)) if attacked else {},
        "expected_count": len(samples),
        "metrics": {name: [value] * len(samples) for name, value in metrics.items()},
        "cosines": {},
    }
    return Outcome(attack=attack, seed=seed, samples=samples, predictions=predictions, **defaults | fields)


def make_classification_outcome(attack, correct, seed=0, first_index=0, **fields):
    """`correct` maps each victim to a mask of the videos that it classifies correctly."""
    count = len(next(iter(correct.values())))
    samples = [Sample(id=f"v{first_index + index:03}", path="", split="test", label=0) for index in range(count)]
    logits = {victim: [np.array([float(flag), 0.5]) for flag in mask] for victim, mask in correct.items()}
    return make_outcome(attack, samples, logits, seed, **fields)


def make_question_outcome(attack, tasks, choices, seed=0, **fields):
    """`tasks` has each clip's task per question, and `choices` each victim's answers. Option 0 is correct."""
    samples = [
        Sample(
            id=f"v{index:03}",
            path="",
            split="test",
            questions=[
                Question(id=f"{index}/{number}", task=task, text="?", options=("a", "b", "c"), answer=0)
                for number, task in enumerate(clip_tasks)
            ],
        )
        for index, clip_tasks in enumerate(tasks)
    ]
    predictions = {victim: list(map(np.array, chosen)) for victim, chosen in choices.items()}
    expected = Counter(task for clip_tasks in tasks for task in clip_tasks)
    return make_outcome(attack, samples, predictions, seed, **{"expected_by_task": expected} | fields)


def make_question_rows(accuracies, tasks=("count", "order"), victims=("chat",), seeds=(0,), **options):
    """20 clips with a question of each task. The first are answered correctly; under attack the last is unparsed."""

    def make_choices(attack, accuracy):
        incorrect = [1] * 19 + [-1 if attack in accuracies else 1]
        return [[0 if index < round(20 * accuracy) else incorrect[index]] * len(tasks) for index in range(20)]

    outcomes = [
        make_question_outcome(attack, [tasks] * 20, dict.fromkeys(victims, make_choices(attack, accuracy)), seed)
        for attack, accuracy in ({"clean": 0.8, "noise": 0.75, "blank": 0.1} | accuracies).items()
        for seed in seeds
    ]
    return make_result_rows(outcomes, protocols=dict.fromkeys(victims, "generation"), **options)


def make_untrimmed_samples(count, classes=3, segments=4, seed=0):
    rng = np.random.default_rng(seed)
    return [
        Sample(
            id=f"v{index:04}",
            path="",
            split="test",
            duration=10.0 * segments,
            segments=tuple(
                Segment(start=10 * step + rng.uniform(0, 2), end=10 * step + rng.uniform(5, 9), label=int(label))
                for step, label in enumerate(rng.integers(classes, size=segments))
            ),
        )
        for index in range(count)
    ]


def make_detections(sample, noise_level, rng, count=12, classes=3):
    """Return noisy copies of the true segments. Boundary and label noise grow with `noise_level`, from 0 to 1."""
    truth = np.array([(segment.start, segment.end, segment.label) for segment in sample.segments])
    rows = truth[rng.integers(len(truth), size=count)]
    boundaries = rows[:, :2] + rng.normal(0, 0.4 + 2 * noise_level, (count, 2))
    mislabelled = rng.random(count) < noise_level
    labels = np.where(mislabelled, rng.integers(classes, size=count), rows[:, 2])
    return np.column_stack([np.sort(boundaries), rng.random(count), labels])


def make_result_rows(outcomes, **options):
    defaults = {"experiment": "trial", "dataset": "clips", "surrogate": "tiny", "baseline": None}
    task = "questions" if outcomes and outcomes[0].expected_by_task else "classification"
    if "tiou" in options:
        task = "detection"
    return score_outcomes(outcomes, **defaults | {"note": "Generated data.", "task": task} | options)


def make_detection_rows(noise_levels, victims=("ActionFormer", "AdaTAD"), seeds=(0,), attack_settings=None, **options):
    rng, samples = np.random.default_rng(0), make_untrimmed_samples(12)
    outcomes = [
        make_outcome(
            attack,
            samples,
            {victim: [make_detections(sample, noise_level, rng) for sample in samples] for victim in victims},
            seed,
            **({"settings": attack_settings[attack]} if attack in (attack_settings or {}) else {}),
        )
        for attack, noise_level in ({"clean": 0, "noise": 0.03} | noise_levels).items()
        for seed in seeds
    ]
    return make_result_rows(outcomes, tiou=TIOU, **options)


def make_classification_rows(accuracies, victims=("linear", "tuned"), seeds=(0,), count=40, **options):
    """Each victim has exactly the given accuracy: it classifies the first videos correctly."""
    rng = np.random.default_rng(0)
    outcomes = [
        make_classification_outcome(
            attack,
            dict.fromkeys(victims, np.arange(count) < round(accuracy * count)),
            seed,
            cosines={victim: {f"v{index:03}": rng.normal(0.1, 0.05) for index in range(4)} for victim in victims}
            if attack in accuracies
            else {},
        )
        for attack, accuracy in ({"clean": 0.9, "noise": 0.85} | accuracies).items()
        for seed in seeds
    ]
    return make_result_rows(outcomes, **options)
