"""The stored scores of attack detectors."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tva.storage.arrays import read_arrays, write_arrays

type EmbeddingShifts = Mapping[str, Mapping[str, np.ndarray]]
"""For each attack and video, the embedding's displacement, [time steps, encoders]. The monitored encoder is first."""


class DetectorScores(NamedTuple):
    """The scores of one fitted detector on the test videos: clean, or under one benign corruption or attack."""

    detector: str
    length: int
    attack: str
    nuisance: str
    injected: float | None
    threshold: float
    videos: np.ndarray
    """For each sequence, its video's id."""
    scores: np.ndarray


def write_detector_scores(path: Path, conditions: Sequence[DetectorScores], shifts: EmbeddingShifts) -> None:
    arrays = {f"videos{index}": condition.videos for index, condition in enumerate(conditions)}
    arrays |= {f"scores{index}": condition.scores for index, condition in enumerate(conditions)}
    lists = {attack: {video: steps.tolist() for video, steps in videos.items()} for attack, videos in shifts.items()}
    metadata = json.dumps([[condition[:-2] for condition in conditions], lists])
    write_arrays(path, compress=True, about=metadata.encode(), **arrays)


def read_detector_scores(path: Path) -> tuple[list[DetectorScores], EmbeddingShifts]:
    arrays = read_arrays(path)
    headers, lists = json.loads(arrays["about"].item())
    conditions = [
        DetectorScores._make([*header, arrays[f"videos{index}"], arrays[f"scores{index}"]])
        for index, header in enumerate(headers)
    ]
    shifts = {attack: {video: np.array(steps) for video, steps in videos.items()} for attack, videos in lists.items()}
    return conditions, shifts
