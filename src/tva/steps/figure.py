"""Draw an experiment's figure."""

from pathlib import Path

from tva.jobspec import FigureSpec
from tva.reporting.figures import write_figure
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.scores import read_scores


def main(spec: FigureSpec, job: JobContext) -> Metrics:
    rows = read_scores(spec.score_directory)
    write_figure(rows, spec.figure, spec.stem)
    job.add_required_paths(*(Path(f"{spec.stem}.{suffix}") for suffix in ("png", "pdf")))
    return {"rows": len(rows)}


if __name__ == "__main__":
    run_step(main, FigureSpec)
