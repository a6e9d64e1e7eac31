"""Collect every experiment's scores in one file."""

import pandas as pd

from tva.jobspec import ResultsSpec
from tva.metrics.results import write_results
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.scores import read_scores


def main(spec: ResultsSpec, job: JobContext) -> Metrics:
    rows = pd.concat(map(read_scores, spec.score_directories), ignore_index=True)
    write_results(rows, spec.target)
    job.add_required_paths(spec.target)
    return {"rows": len(rows)}


if __name__ == "__main__":
    run_step(main, ResultsSpec)
