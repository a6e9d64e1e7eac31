"""Read the predictions and perturbation metrics of one seed's conditions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tva.attacks.storage import read_perturbation_metrics
from tva.datasets.manifest import get_sample_path
from tva.jobspec import Evaluation, NamedDirectories, Replicate
from tva.metrics.outcome import Outcome
from tva.steps.common.predictions import read_prediction
from tva.storage.arrays import read_array


def load_outcomes(evaluation: Evaluation, replicate: Replicate, work_dir: Path) -> Iterator[Outcome]:
    samples = replicate.samples

    def read_predictions(directories: NamedDirectories) -> dict[str, list[np.ndarray]]:
        return {
            victim: [read_prediction(work_dir / path, sample) for sample in samples] for victim, path in directories
        }

    for condition in replicate.conditions:
        directory = condition.perturbations
        quality = pd.DataFrame(
            read_perturbation_metrics(get_sample_path(work_dir / directory, sample)) for sample in samples if directory
        )
        if "passes" not in condition.settings:
            quality = quality.drop(columns="seconds", errors="ignore")
        outcome = Outcome(
            attack=condition.attack,
            seed=replicate.seed,
            settings=condition.settings,
            samples=samples,
            expected_count=replicate.expected,
            expected_by_task=replicate.expected_by_task,
            predictions=read_predictions(condition.predictions),
            metrics=quality.to_dict("list"),
            multi_label_victims=evaluation.multi_label_victims,
            cosines={
                victim: {
                    sample.id: float(read_array(get_sample_path(work_dir / path, sample), "cosine"))
                    for sample in samples[: replicate.gradient_videos]
                }
                for victim, path in condition.cosines
            },
        )
        yield outcome
        for defence, index, predictions in condition.defended:
            yield replace(outcome, defence=defence, draw=index, predictions=read_predictions(predictions), cosines={})
