"""The file of one experiment's scores."""

from pathlib import Path

import pandas as pd

from tva.metrics.results import read_results
from tva.storage.checksums import verify_artefact

SCORES_NAME = "scores.csv"


def read_scores(directory: Path) -> pd.DataFrame:
    return read_results(verify_artefact(directory / SCORES_NAME))
