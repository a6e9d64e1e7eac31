"""The file of a language model's answers."""

from pathlib import Path

from tva.datasets.manifest import Sample, get_sample_path
from tva.storage.files import compute_digest


def get_answers_path(directory: Path, sample: Sample) -> Path:
    """It is named by the clip and the questions, so correcting which option is right repeats no query."""
    questions = [(question.text, question.options) for question in sample.questions]
    return get_sample_path(directory, sample, f"-{compute_digest(questions)}.json")
