"""Score one experiment."""

import pandas as pd

from tva.jobspec import Evaluation, ScoreSpec
from tva.metrics.detector_scores import read_detector_scores
from tva.metrics.results import write_results
from tva.metrics.scoring import COMPARED_METRICS, score_outcomes
from tva.names import UNDEFENDED
from tva.steps.common.context import JobContext
from tva.steps.common.outcomes import load_outcomes
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.scores import SCORES_NAME


def score_evaluation(spec: ScoreSpec, evaluation: Evaluation) -> pd.DataFrame:
    return score_outcomes(
        [
            outcome
            for replicate in evaluation.replicates
            for outcome in load_outcomes(evaluation, replicate, spec.work_dir)
        ],
        experiment=spec.experiment,
        dataset=evaluation.dataset,
        surrogate=evaluation.surrogate,
        task=evaluation.task,
        baseline=spec.baseline,
        note=evaluation.note,
        tiou=evaluation.tiou,
        protocols=evaluation.protocols,
        detector_outputs={
            replicate.seed: read_detector_scores(spec.work_dir / replicate.detector_scores / "alarms.npz")
            for replicate in evaluation.replicates
            if replicate.detector_scores
        },
    )


def main(spec: ScoreSpec, job: JobContext) -> Metrics:
    rows = pd.concat([score_evaluation(spec, evaluation) for evaluation in spec.evaluations], ignore_index=True)
    write_results(rows, job.directory / SCORES_NAME)
    job.add_artefacts(job.directory / SCORES_NAME)
    headline = rows[rows.metric.isin([*COMPARED_METRICS, "auc"]) & (rows.task == "")].dropna(subset="value")
    headline = headline.assign(defence=headline.defence.replace(UNDEFENDED, ""))
    means = headline.groupby(["dataset", "victim", "defence", "attack", "metric"]).value.mean()
    return {"/".join(filter(None, key)): float(value) for key, value in means.items()}


if __name__ == "__main__":
    run_step(main, ScoreSpec)
