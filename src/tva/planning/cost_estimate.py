"""How much a job computes and stores, estimated from its spec."""

from typing import Any, NamedTuple

from tva.datasets.manifest import Sample
from tva.jobspec import (
    AskEndpointSpec,
    AskSpec,
    EmbedSpec,
    EncoderSpec,
    ExtractSpec,
    GradientSimilaritySpec,
    InferSpec,
    LanguageModelSpec,
    ModelJobSpec,
    ObserveSpec,
    PerturbSpec,
    TimingSpec,
    TrainGeneratorSpec,
    TrainSpec,
    WhiteBoxSpec,
)
from tva.planning.jobs import Job
from tva.study.config import Study
from tva.study.sampling import Sampling

ASSUMED_FPS = 30
# Fractions of the raw frames' bytes. On UCF101 a store takes about 0.5; perturbations take 0.15 to 0.66.
STORE_FRACTION, PERTURBATION_FRACTION = 0.6, 0.45
# Training computes the weights' gradients too.
TRAINING_PASSES = 1.5
# The attack stops at its first success. A video that resists takes over 100.
ASSUMED_WHITE_BOX_PASSES = 5


class Workload(NamedTuple):
    model: str
    """The JSON of a `TimingSpec`: the model and the shape of its input."""
    forwards: float
    passes: float
    """Both count frames. A pass is forward and backward."""


def estimate_workloads(job: Job[Any], study: Study) -> list[Workload]:
    """Count the frames that go through backbones and language models. Heads on stored embeddings are not counted."""
    if not isinstance(job.spec, ModelJobSpec):
        return []
    sampling = study.datasets[job.labels["dataset"]].sampling
    frame_count = _estimate_sampled_frames(job.spec.samples, sampling)
    return [
        Workload(
            TimingSpec(model=model, size=sampling.size, frames=sampling.frames).model_dump_json(),
            frame_count * forwards,
            frame_count * passes,
        )
        for model, forwards, passes in _count_passes_per_frame(job.spec, sampling)
    ]


def _count_passes_per_frame(
    spec: ModelJobSpec, sampling: Sampling
) -> list[tuple[EncoderSpec | LanguageModelSpec, float, float]]:
    match spec:
        case PerturbSpec(attack=attack, surrogate=surrogate) if surrogate:
            repeated_forwards = attack.passes if sampling.frames is None and not attack.is_stepwise else 0
            return [(surrogate, repeated_forwards + (not attack.first_pass_is_clean), attack.passes)]
        case WhiteBoxSpec():
            return [(spec.victim.encoder, 0, ASSUMED_WHITE_BOX_PASSES)]
        case EmbedSpec():
            return [(spec.backbone, 1, 0)]
        case InferSpec() if not spec.video.embedding_directory:
            return [(spec.victim.encoder, 1, 0)]
        case TrainSpec() if not spec.video.embedding_directory:
            return [(spec.victim.encoder, 0, TRAINING_PASSES * getattr(spec.victim.config, "epochs", 1))]
        case TrainGeneratorSpec():
            return [(spec.surrogate, 1, spec.generator.epochs)]
        case GradientSimilaritySpec():
            return [(spec.victim.encoder, 1, 1), (spec.surrogate, 1, 1)]
        case ObserveSpec(encoders=[monitored, *ensemble]):
            return [(monitored, 1 + len(spec.test_time_transforms), 0), *((encoder, 1, 0) for encoder in ensemble)]
        case AskSpec() if not isinstance(spec, AskEndpointSpec):
            return [(spec.model, 1, 0)]
    return []


def estimate_bytes(job: Job[Any], study: Study) -> float:
    """Estimate the size of its frames and perturbations, which dominate disk use."""
    if not isinstance(job.spec, ExtractSpec | PerturbSpec):
        return 0
    sampling, samples = study.datasets[job.labels["dataset"]].sampling, job.spec.samples
    frame_bytes, frame_count = 3 * sampling.size**2, _estimate_sampled_frames(samples, sampling)
    if isinstance(job.spec, PerturbSpec):
        return frame_bytes * frame_count * PERTURBATION_FRACTION
    stored_samples = (sample for sample in samples if not sampling.is_sparse(sample.duration))
    stored_count = sum(_estimate_decoded_frames(sample, sampling) for sample in stored_samples)
    return frame_bytes * (frame_count + stored_count * STORE_FRACTION)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 120 else f"{seconds / 3600:.1f} h"


def _estimate_sampled_frames(samples: list[Sample], sampling: Sampling) -> float:
    return sum(sampling.frames or _estimate_decoded_frames(sample, sampling) for sample in samples)


def _estimate_decoded_frames(sample: Sample, sampling: Sampling) -> float:
    return max(1, sample.duration * (sampling.fps or sample.folder_fps or ASSUMED_FPS) / (sampling.stride or 1))
