"""Measure the cosine between an attack's gradient on the surrogate and a classifier's gradient."""

import torch

from tva.attacks.engine import compute_loss_gradient
from tva.jobspec import GradientSimilaritySpec
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import derive_seed, list_input_paths, load_frames
from tva.steps.common.models import build_encoder, list_weight_paths, load_classifier
from tva.steps.common.runner import Metrics, run_step
from tva.storage.arrays import write_arrays
from tva.victims.alignment import compute_gradient_cosine


def main(spec: GradientSimilaritySpec, job: JobContext) -> Metrics:
    weight_paths = list_weight_paths(spec.victim)
    if pending := job.list_pending(spec.samples, lambda sample: list_input_paths(spec.video, sample) + weight_paths):
        classifier, surrogate = load_classifier(spec.victim, job.device), build_encoder(spec.surrogate, job.device)
        for sample, clean in job.track_progress(pending, (load_frames(spec.video, sample) for sample in pending)):
            point, gradient = compute_loss_gradient(clean, surrogate, spec.attack, derive_seed(spec.seed, sample))
            cosine = compute_gradient_cosine(classifier, torch.tensor(clean), point, gradient)
            job.save(job.get_output_path(sample), write_arrays, cosine=cosine)
    return {"videos": len(pending)}


if __name__ == "__main__":
    run_step(main, GradientSimilaritySpec)
