"""Load the encoder or victim that a job spec describes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from tva import plugins
from tva.compute.device import select_device
from tva.datasets.manifest import Sample
from tva.encoders.base import Encoder
from tva.encoders.loading import load_encoder
from tva.jobspec import EncoderSpec, VictimSpec, VideoInput
from tva.steps.common.inputs import load_times, load_victim_input
from tva.study.victim import KINDS
from tva.victims.base import Example, Victim
from tva.victims.storage import read_victim


def build_encoder(spec: EncoderSpec, device: str) -> Encoder:
    encoder = load_encoder(
        spec.model,
        spec.family,
        size=spec.size,
        resize=spec.resize,
        frames=spec.frames,
        device=device,
        precision=spec.precision,
    )
    encoder.integer_backward = spec.int8_backward
    return encoder


def build_victim(spec: VictimSpec, device: str, embedding_width: int | None) -> Victim:
    """Build an untrained victim. One that reads embeddings of `embedding_width` does not load its backbone."""
    encoder = None if embedding_width else build_encoder(spec.encoder, device)
    width = encoder.width if encoder else embedding_width
    torch.manual_seed(getattr(spec.config, "seed", 0))
    return plugins.load_plugin(KINDS, spec.config.kind)(spec.config, spec.class_count, width, encoder).to(
        select_device(device)
    )


def load_victim(spec: VictimSpec, device: str, embedding_width: int | None) -> Victim:
    victim = build_victim(spec, device, embedding_width)
    if spec.weights:
        read_victim(victim, spec.weights)
    elif checkpoint := getattr(spec.config, "checkpoint", None):
        victim.load_checkpoint(Path(checkpoint), partial(build_encoder, spec.encoder, device))
    return victim.eval()


def load_classifier(spec: VictimSpec, device: str) -> Callable[[Tensor], Tensor]:
    """Return the victim as one differentiable function of pixels."""
    if not getattr(spec.config, "frozen", False):
        return load_victim(spec, device, None).requires_grad_(False)
    backbone = build_encoder(spec.encoder, device)
    head = load_victim(spec, device, backbone.width).requires_grad_(False)
    return lambda pixels: head(backbone.pool(backbone(pixels)))


def list_weight_paths(spec: VictimSpec) -> list[Path]:
    return [spec.weights] if spec.weights else []


def get_embedding_width(video: VideoInput, sample: Sample) -> int | None:
    return load_victim_input(video, sample).shape[1] if video.embedding_directory else None


def list_examples(video: VideoInput, samples: Sequence[Sample]) -> list[Example]:
    return [Example(sample, load_times(video, sample), partial(load_victim_input, video, sample)) for sample in samples]
