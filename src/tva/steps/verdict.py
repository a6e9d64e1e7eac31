"""Judge each victim of an audit by its first experiment."""

import time
from typing import Any

from tva.jobspec import VerdictSpec
from tva.metrics.verdict import Evidence, compare_victims, judge_victim
from tva.names import UNDEFENDED
from tva.reporting.verdict import describe_comparison, describe_verdict
from tva.steps.common.context import JobContext
from tva.steps.common.outcomes import load_outcomes
from tva.steps.common.runner import Metrics, run_step
from tva.storage.files import write_json


def main(spec: VerdictSpec, job: JobContext) -> Metrics:
    outcomes = {
        evaluation.dataset: {
            outcome.attack: outcome
            for outcome in load_outcomes(evaluation, evaluation.replicates[0], spec.work_dir)
            if outcome.defence == UNDEFENDED
        }
        for evaluation in spec.evaluations
    }
    evidence = [Evidence(model.victim, outcomes[model.dataset], model.threat) for model in spec.threat_models]
    victims: list[dict[str, Any]] = [
        judge_victim(item) | {"dataset": model.dataset, "threat_model": model.description}
        for item, model in zip(evidence, spec.threat_models, strict=True)
    ]
    comparisons = list(filter(None, (compare_victims(item, evidence[0]) for item in evidence[1:])))
    answer = [
        *(sentence for victim in victims for sentence in describe_verdict(victim)),
        *map(describe_comparison, comparisons),
    ]
    write_json(spec.target, {"time": time.time(), "answer": answer, "victims": victims, "comparisons": comparisons})
    job.add_required_paths(spec.target)
    return {f"{victim['victim']}/attacked": victim["attacked"]["value"] for victim in victims}


if __name__ == "__main__":
    run_step(main, VerdictSpec)
