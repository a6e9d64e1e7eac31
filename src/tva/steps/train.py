"""Train a victim."""

from tva.jobspec import TrainSpec
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import list_input_paths
from tva.steps.common.models import build_victim, get_embedding_width, list_examples
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.training import open_resume_path
from tva.victims.storage import write_victim


def main(spec: TrainSpec, job: JobContext) -> Metrics:
    weights_path, metrics = job.directory / "victim.safetensors", {}
    inputs = (path for sample in spec.samples for path in list_input_paths(spec.video, sample))
    if not job.is_up_to_date(weights_path, inputs):
        victim = build_victim(spec.victim, job.device, get_embedding_width(spec.video, spec.samples[0]))
        with open_resume_path(job, weights_path) as resume_path:
            with job.measure_work():
                metrics = victim.fit(list_examples(spec.video, spec.samples), resume_path)
            write_victim(victim, weights_path)
            job.add_artefacts(weights_path)
    return metrics | {"videos": len(spec.samples)}


if __name__ == "__main__":
    run_step(main, TrainSpec)
