"""Read victims' predictions."""

from pathlib import Path
from typing import Any

import numpy as np

from tva.datasets.manifest import Sample, get_sample_path
from tva.metrics.questions import UNPARSED
from tva.steps.common.answers import get_answers_path
from tva.storage.arrays import read_array
from tva.storage.checksums import verify_artefact
from tva.storage.files import read_json


def read_prediction(directory: Path, sample: Sample) -> np.ndarray:
    if not sample.questions:
        return read_array(get_sample_path(directory, sample), "prediction")
    choices = (answer["choice"] for answer in _read_answers(directory, sample))
    return np.array([UNPARSED if choice is None else choice for choice in choices])


def read_replies(directory: Path, sample: Sample) -> list[str]:
    return [answer["reply"] for answer in _read_answers(directory, sample)]


def _read_answers(directory: Path, sample: Sample) -> list[dict[str, Any]]:
    return read_json(verify_artefact(get_answers_path(directory, sample)))["answers"] if sample.questions else []
