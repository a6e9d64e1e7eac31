"""Record the signals that attack detectors read, for a shard of videos."""

from functools import partial

import numpy as np

from tva.datasets.manifest import Sample
from tva.defences.nuisances import apply_corruption
from tva.defences.observer import SignalExtractor
from tva.jobspec import ObserveSpec
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import derive_seed, list_input_paths, load_frames
from tva.steps.common.models import build_encoder
from tva.steps.common.runner import Metrics, run_step
from tva.storage.arrays import write_arrays


def load_clip(spec: ObserveSpec, sample: Sample) -> np.ndarray:
    frames = load_frames(spec.video, sample)
    if not spec.corruption:
        return frames
    # A cut to another label, that is another person or action, is the harder case.
    cut_target = max(
        spec.scene_cut_samples,
        key=lambda other: (other.label != sample.label, other.sha256 != sample.sha256),
        default=sample,
    )
    return apply_corruption(frames, spec.corruption, derive_seed(0, sample), load_frames(spec.video, cut_target))


def main(spec: ObserveSpec, job: JobContext) -> Metrics:
    if pending := job.list_pending(spec.samples, partial(list_input_paths, spec.video)):
        encoder, *ensemble = (build_encoder(encoder_spec, job.device) for encoder_spec in spec.encoders)
        observer = SignalExtractor(encoder, ensemble, spec.test_time_transforms)
        for sample, signals in job.track_progress(pending, (observer(load_clip(spec, sample)) for sample in pending)):
            job.save(job.get_output_path(sample), write_arrays, per_frame=observer.per_frame, **signals._asdict())
    return {"videos": len(pending)}


if __name__ == "__main__":
    run_step(main, ObserveSpec)
