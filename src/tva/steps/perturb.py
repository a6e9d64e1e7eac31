"""Perturb a shard of videos."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import fmean

import numpy as np

from tva.attacks.engine import perturb_in_batches
from tva.attacks.storage import read_perturbation_metrics, write_perturbation
from tva.compute.prefetch import prefetch_items
from tva.jobspec import PerturbSpec
from tva.metrics.quality import compute_psnr, compute_ssim
from tva.steps.common.context import JobContext, log
from tva.steps.common.inputs import derive_seed, list_input_paths, load_frames
from tva.steps.common.models import build_encoder
from tva.steps.common.runner import Metrics, run_step


def time_batches(batches: Iterator[Sequence[np.ndarray]]) -> Iterator[list[tuple[np.ndarray, float]]]:
    """Pair each clip with its fraction of the seconds that its batch took."""
    start_time = time.monotonic()
    for batch in batches:
        seconds = (time.monotonic() - start_time) / len(batch)
        yield [(clip, seconds) for clip in batch]
        start_time = time.monotonic()


def main(spec: PerturbSpec, job: JobContext) -> Metrics:
    metrics = {}
    generator_paths = [spec.weight_paths["model"]] if spec.attack.needs_training else []
    if pending := job.list_pending(spec.samples, lambda sample: list_input_paths(spec.video, sample) + generator_paths):
        encoder = build_encoder(spec.surrogate, job.device) if spec.surrogate else None
        if encoder:
            log.info("Attacking %d videos on %s in %s", len(pending), encoder.device, encoder.dtype)
            metrics["precision_bits"] = 8.0 * encoder.dtype.itemsize
        clips = [load_frames(spec.video, sample) for sample in pending]
        seeds = [derive_seed(spec.seed, sample) for sample in pending]
        batches = perturb_in_batches(clips, encoder, spec.attack, seeds, paths=spec.weight_paths, device=job.device)
        results = chain.from_iterable(prefetch_items(time_batches(batches)))
        for sample, (adversarial, seconds) in job.track_progress(pending, results):
            clean = load_frames(spec.video, sample)
            quality = {
                "psnr": compute_psnr(clean, adversarial),
                "ssim": compute_ssim(clean, adversarial),
                "seconds": seconds,
            }
            job.save(
                job.get_output_path(sample), write_perturbation, clean, adversarial, spec.attack.epsilon, **quality
            )
    stored = [read_perturbation_metrics(job.get_output_path(sample)) for sample in spec.samples]
    return metrics | {
        "videos": len(pending),
        "max_linf": max(video["max_linf"] for video in stored),
        "seconds_per_video": fmean(video["seconds"] for video in stored),
    }


if __name__ == "__main__":
    run_step(main, PerturbSpec)
