"""Measure the coverage and mean width of every kind of confidence interval in results.csv, by seeded simulation.

Each generator samples videos from a population and scores them with the product's `compute_estimates`. A true value is
the same metric on 12,000 videos. Exits non-zero if a kind's coverage is significantly below the target in a scenario.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from tva.datasets.manifest import Question, Sample, Segment
from tva.metrics.detector_scores import DetectorScores
from tva.metrics.estimate import Estimate
from tva.metrics.intervals import compute_interval
from tva.metrics.key import Key
from tva.metrics.outcome import Outcome
from tva.metrics.scoring import compute_estimates

TARGET_COVERAGE = 0.93
POPULATION_BATCHES, POPULATION_BATCH_SIZE = 6, 2000

type Estimates = dict[tuple[str, str], Estimate]
"""Estimates by the kind of confidence interval, and a label that distinguishes those of one kind."""
type Generator = Callable[..., Estimates]


@cache
def make_sample(index: int, label: int = 0, tasks: tuple[str, ...] = ()) -> Sample:
    questions = [
        Question(id=f"{index}/{number}", task=task, text="?", options=("a", "b"), answer=0)
        for number, task in enumerate(tasks)
    ]
    return Sample(id=f"v{index:04}", path="", split="test", label=label, questions=questions)


def make_outcome(attack: str, samples: list[Sample], predictions: dict, seed: int = 0, **fields) -> Outcome:
    return Outcome(attack, seed, {}, samples, len(samples), predictions, {}, {}, **fields)


def add_noise(rng: np.random.Generator, latent: np.ndarray, correlation: float, *shape: int) -> np.ndarray:
    """Return standard normal values [*shape, *latent.shape]. Those of one `latent` value have the given correlation."""
    return correlation**0.5 * latent + (1 - correlation) ** 0.5 * rng.normal(size=(*shape, *latent.shape))


def simulate_classifiers(rng: np.random.Generator, count: int, shift: float, correlation: float) -> Estimates:
    """Two victims and two seeds, which have three quarters of their videos in common, and a defence with two draws."""
    offset, outcomes = count // 4, []
    difficulty = rng.normal(size=count + offset)
    conditions = {("clean", "none", 0): 1.3, ("base", "none", 0): shift + 0.5, ("tva", "none", 0): shift}
    for seed in (0, 1):
        indices = range(seed * offset, seed * offset + count)
        samples = [make_sample(index) for index in indices]
        defended = {(attack, "drop", draw): shift + 0.2 for attack in ("clean", "tva") for draw in (0, 1) if not seed}
        for (attack, defence, draw), mean in (conditions | defended).items():
            margins = mean + add_noise(rng, difficulty[indices], correlation, 2)
            predictions = dict(zip("ab", np.stack([margins, -margins], axis=-1), strict=True))
            outcomes.append(make_outcome(attack, samples, predictions, seed, defence=defence, draw=draw))
    estimates = compute_estimates(outcomes, "classification", "base")
    selected = {
        ("rate averaged over draws, victims or seeds", "draws"): estimates[
            Key("tva", 0, "a", "accuracy", defence="drop")
        ],
        ("difference of rates", "defence"): estimates[Key("tva", 0, "a", "accuracy_recovered", defence="drop")],
    }
    for metric in ("accuracy", "success_rate"):
        selected["rate", metric] = estimates[Key("tva", 0, "a", metric)]
        selected["difference of rates", metric] = estimates[Key("tva", 0, "a", f"{metric}_difference", versus="base")]
        for seed in (0, None):
            key, label = Key("tva", seed, "average", metric), f"{metric}, seed {seed}"
            selected["rate averaged over draws, victims or seeds", label] = estimates[key]
            difference_key = key._replace(metric=f"{metric}_difference", versus="base")
            selected["difference of averaged rates", label] = estimates[difference_key]
    return selected


def simulate_questions(rng: np.random.Generator, count: int, shift: float, correlation: float) -> Estimates:
    """Each clip has one easy question, and one or four hard ones."""
    tasks = [("easy", *["hard"] * hard_count) for hard_count in rng.choice([1, 4], count).tolist()]
    samples = [make_sample(index, tasks=clip_tasks) for index, clip_tasks in enumerate(tasks)]
    difficulty, outcomes = rng.normal(size=count), []
    for attack, mean in {"clean": 0.2, "base": shift + 0.5, "tva": shift}.items():
        errors = (mean + add_noise(rng, difficulty, correlation, 5).T + [0.5, -0.5, -0.5, -0.5, -0.5] < 0).astype(int)
        choices = [row[: len(clip_tasks)] for row, clip_tasks in zip(errors, tasks, strict=True)]
        outcomes.append(make_outcome(attack, samples, {"a": choices}, expected_by_task={"easy": 0, "hard": 0}))
    estimates, selected = compute_estimates(outcomes, "questions", "base"), {}
    for metric, (task, kind) in product(
        ("accuracy", "success_rate"), {"hard": "one task", "": "macro average"}.items()
    ):
        selected[f"questions: {kind}", metric] = estimates[Key("tva", 0, "a", metric, task)]
        difference_key = Key("tva", 0, "a", f"{metric}_difference", task, "base")
        selected["questions: difference", f"{metric}, {kind}"] = estimates[difference_key]
    return selected


def simulate_means(rng: np.random.Generator, count: int) -> Estimates:
    """PSNR and the cosine are normal. SSIM and the time are skewed, by about -0.9 and 1.1."""
    samples = [make_sample(index) for index in range(count)]
    metrics = {"psnr": rng.normal(33, 1, count), "ssim": rng.beta(18, 2, count), "seconds": rng.gamma(3.3, 1, count)}
    cosines = {"a": {sample.id: rng.normal(0.1, 0.05) for sample in samples}}
    outcome = Outcome("clean", 0, {}, samples, count, {}, metrics, cosines)
    return {(f"mean: {key.metric}", ""): mean for key, mean in compute_estimates([outcome], "classification").items()}


def simulate_detectors(rng: np.random.Generator, count: int, noise: float, class_count: int) -> Estimates:
    """Each video has four segments and twelve detections. Its difficulty scales their boundary and label noise."""
    starts = 10 * np.arange(4) + rng.uniform(0, 2, (count, 4))
    truth = np.stack([starts, starts + rng.uniform(4, 8, (count, 4)), rng.integers(class_count, size=(count, 4))], -1)
    samples = [
        Sample(
            id=f"v{index:04}",
            path="",
            split="test",
            segments=tuple(Segment(start=start, end=end, label=int(label)) for start, end, label in rows),
        )
        for index, rows in enumerate(truth.tolist())
    ]
    difficulty, rows, outcomes = rng.lognormal(0, 0.4, (count, 1)), np.tile(truth, (1, 3, 1)), []
    for attack, level in {"clean": 0.7 * noise, "tva": noise}.items():
        errors = rng.normal(size=(count, 12, 2)) * (0.2 + 2 * level * difficulty[..., None])
        mislabelled = rng.random((count, 12)) < level * difficulty
        labels = np.where(mislabelled, rng.integers(class_count, size=(count, 12)), rows[..., 2])
        scores = rng.normal(size=(count, 12)) - 1.5 * mislabelled - np.abs(errors).sum(-1) - np.repeat([0, 2, 3], 4)
        detections = np.dstack([np.sort(rows[..., :2] + errors), scores, labels])
        outcomes.append(make_outcome(attack, samples, {"a": detections}))
    estimates = compute_estimates(outcomes, "detection", tiou=(0.3, 0.5, 0.7))
    clean, attacked = (estimates[Key(attack, 0, "a", "average_map")] for attack in ("clean", "tva"))
    selected = {("mAP", metric): estimates[Key("tva", 0, "a", metric)] for metric in ("map@0.3", "map@0.7")}
    return selected | {("mAP", "average"): attacked, ("difference of mAP", ""): attacked - clean}


def simulate_attack_detection(rng: np.random.Generator, count: int, separation: float, length: int) -> Estimates:
    """Each video has `length` sequences, whose scores have a correlation of 0.6."""
    samples = [make_sample(index) for index in range(count)]
    videos = np.repeat([sample.id for sample in samples], length)
    clean = add_noise(rng, rng.normal(size=count), 0.6, length).T.ravel()
    attacked = separation + 0.6 * clean + 0.8 * add_noise(rng, rng.normal(size=count), 0.6, length).T.ravel()
    conditions = [
        DetectorScores("drift", 10, attack, "", None, 1 + separation / 3, videos, scores)
        for attack, scores in {"clean": clean, "tva": attacked}.items()
    ]
    common = add_noise(rng, rng.normal(size=count), 0.6, 8)
    steps = add_noise(rng, common, separation / 4.4, 3) * 0.8 + rng.normal(0, 0.2, (3, 1, count))
    shifts = {"tva": dict(zip((sample.id for sample in samples), steps.T, strict=True))}
    outcomes = [make_outcome("clean", samples, {})]
    estimates = compute_estimates(outcomes, "classification", detector_outputs={0: (conditions, shifts)})
    # At false positive rates of 0 and 1, every interval contains the true value by construction.
    return {
        (key.metric, str(key.false_alarm_rate or "")): estimate
        for key, estimate in estimates.items()
        if key.false_alarm_rate not in (0, 1)
    }


def simulate_verification(rng: np.random.Generator, count: int, spread: float, distance: float) -> Estimates:
    """Each identity has two or three clips. Identities differ in how much their clips vary."""
    labels = np.repeat(np.arange(count), rng.integers(2, 4, count))[:count]
    samples = [make_sample(index, label) for index, label in enumerate(labels.tolist())]
    scales = spread * rng.lognormal(0, 0.3, (count, 1))[labels]
    clean = rng.normal(0, distance, (count, 4))[labels] + scales * rng.normal(size=(count, 4))
    attacked = clean + rng.normal(0, 1.5 * spread, (count, 4))[labels]
    outcomes = [make_outcome("clean", samples, {"a": clean}), make_outcome("tva", samples, {"a": attacked})]
    estimates = compute_estimates(outcomes, "verification")
    return {(f"verification: {key.metric}", key.attack): estimate for key, estimate in estimates.items()}


# For each generator: the video counts, and the populations' parameters.
SCENARIOS: dict[Generator, tuple[tuple[int, ...], list[tuple]]] = {
    simulate_classifiers: ((10, 20, 32, 70), [(-2.1, 0.5), (-1.1, 0.9), (0, 0.3), (0.6, 0.95), (1.7, 0.7)]),
    simulate_questions: ((10, 24, 100), [(-2, 0.8), (-0.5, 0.2), (0.3, 0.9), (2, 0.5)]),
    simulate_means: ((8, 16, 24, 70), [()]),
    simulate_detectors: ((8, 32), [(0.1, 10), (0.35, 10), (0.8, 10), (2, 10), (0.5, 3)]),
    simulate_attack_detection: ((5, 10, 20), [(0, 1), (1, 6), (2.5, 1), (4, 6)]),
    simulate_verification: ((18, 50), [(0.12, 1), (0.25, 0.6), (0.4, 0.3)]),
}


def measure_coverage(
    generator: Generator, counts: tuple[int, ...], parameters: tuple, trials: int, batch_count: int = POPULATION_BATCHES
) -> Iterator[dict]:
    """Yield a record for each video count and estimate of one population. Undefined estimates are not counted."""
    rng = np.random.default_rng(0)
    batches = [generator(rng, POPULATION_BATCH_SIZE, *parameters) for _ in range(batch_count)]
    true_values = {name: np.mean([batch[name].value for batch in batches]) for name in batches[0]}
    for count in counts:
        replicates = [generator(rng, count, *parameters) for _ in range(trials)]
        for (kind, label), true_value in true_values.items():
            limits = np.array([compute_interval(estimates[kind, label])[:2] for estimates in replicates])
            low, high = limits[np.isfinite(limits).all(1)].T
            scenario = {"kind": kind, "label": label, "videos": count, "parameters": parameters, "true": true_value}
            coverage = np.mean((low <= true_value) & (true_value <= high))
            yield scenario | {"trials": len(low), "coverage": coverage, "width": np.mean(high - low)}


def main() -> None:
    generators = {generator.__name__.removeprefix("simulate_"): generator for generator in SCENARIOS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="*", choices=generators, help="default: all")
    parser.add_argument("--trials", type=int, default=1000, help="per scenario; default: %(default)s")
    arguments = parser.parse_args()
    rows = pd.DataFrame(
        record
        for generator in map(generators.get, arguments.generators or generators)
        for parameters in SCENARIOS[generator][1]
        for record in measure_coverage(generator, SCENARIOS[generator][0], parameters, arguments.trials)
    )
    summary = rows.groupby("kind").agg({"true": ["min", "max"], "coverage": ["min", "mean"]})
    print(summary.round(3).to_string(), end="\n\nMean width by video count:\n")
    print(rows.pivot_table("width", "kind", "videos").round(2).to_string(na_rep=""))
    below_target = rows[rows.coverage < TARGET_COVERAGE]
    print(f"\n{len(below_target)} of {len(rows)} are below {TARGET_COVERAGE:.0%}:\n{below_target.round(3).to_string()}")
    p_values = stats.binom.cdf((rows.coverage * rows.trials).round(), rows.trials, TARGET_COVERAGE)
    sys.exit("Coverage is significantly below the target." if (p_values < 0.01).any() else 0)


if __name__ == "__main__":
    main()
