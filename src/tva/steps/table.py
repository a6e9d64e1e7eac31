"""Write an experiment's table."""

from pathlib import Path

from tva.jobspec import TableSpec
from tva.reporting.tables import write_table
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.scores import read_scores


def main(spec: TableSpec, job: JobContext) -> Metrics:
    rows = read_scores(spec.score_directory)
    write_table(rows, spec.table, spec.stem)
    job.add_required_paths(*(Path(f"{spec.stem}.{suffix}") for suffix in ("csv", "md", "tex")))
    return {"rows": len(rows)}


if __name__ == "__main__":
    run_step(main, TableSpec)
