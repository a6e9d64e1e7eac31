"""Train an attack's generator against the surrogate."""

from tva.attacks.generator_training import train_generator
from tva.jobspec import TrainGeneratorSpec
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import list_input_paths, load_frames
from tva.steps.common.models import build_encoder
from tva.steps.common.runner import Metrics, run_step
from tva.steps.common.training import open_resume_path
from tva.storage.tensors import write_tensors


def main(spec: TrainGeneratorSpec, job: JobContext) -> Metrics:
    weights_path, metrics = job.directory / spec.weights.name, dict[str, float]()
    inputs = (path for sample in spec.samples for path in list_input_paths(spec.video, sample))
    if not job.is_up_to_date(weights_path, inputs):
        encoder = build_encoder(spec.surrogate, job.device)
        clips = [load_frames(spec.video, sample) for sample in spec.samples]
        with open_resume_path(job, weights_path) as resume_path:
            with job.measure_work():
                network, metrics = train_generator(spec.generator, spec.epsilon, encoder, clips, resume_path)
            job.save(weights_path, write_tensors, network.state_dict())
    return metrics | {"videos": len(spec.samples)}


if __name__ == "__main__":
    run_step(main, TrainGeneratorSpec)
