"""Attack a shard of videos with a classifier's own gradients, and record the measurements of the self-checks."""

import time

import numpy as np

from tva.attacks.storage import write_perturbation
from tva.attacks.white_box import attack_white_box
from tva.compute.device import select_device
from tva.datasets.manifest import Sample
from tva.jobspec import WhiteBoxSpec
from tva.metrics.quality import compute_psnr, compute_ssim
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import derive_seed, list_input_paths, load_frames
from tva.steps.common.models import list_weight_paths, load_classifier
from tva.steps.common.runner import Metrics, run_step
from tva.victims.margin import build_margin_function


def main(spec: WhiteBoxSpec, job: JobContext) -> Metrics:
    def attack_video(sample: Sample) -> tuple[np.ndarray, np.ndarray, Metrics]:
        clean, start_time = np.array(load_frames(spec.video, sample)), time.monotonic()
        compute_margin = build_margin_function(classify, clean, sample.label, multi_label=multi_label)
        seed, device = derive_seed(spec.seed, sample), select_device(job.device)
        adversarial, measurements = attack_white_box(clean, compute_margin, spec.epsilon, seed, device)
        return clean, adversarial, measurements | {"seconds": time.monotonic() - start_time}

    weight_paths, multi_label = list_weight_paths(spec.victim), getattr(spec.victim.config, "multi_label", False)
    pending = job.list_pending(
        spec.samples, lambda sample: [*list_input_paths(spec.video, sample), *weight_paths, sample.label]
    )
    if pending:
        classify = load_classifier(spec.victim, job.device)
        for sample, (clean, adversarial, metrics) in job.track_progress(pending, map(attack_video, pending)):
            metrics |= {"psnr": compute_psnr(clean, adversarial), "ssim": compute_ssim(clean, adversarial)}
            job.save(job.get_output_path(sample), write_perturbation, clean, adversarial, spec.epsilon, **metrics)
    return {"videos": len(pending)}


if __name__ == "__main__":
    run_step(main, WhiteBoxSpec)
