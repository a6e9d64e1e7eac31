"""Train the `reface` network against a surrogate, on sequences of unlabelled frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tva.attacks.generators.reface import Network
from tva.attacks.perturbation import resize_delta
from tva.compute.training import train_model
from tva.encoders.base import Encoder
from tva.study.generators import ReFace

# SSIM's window size, and its constant C2 for 8-bit images.
SSIM_WINDOW, SSIM_C2 = 7, (0.03 * 255) ** 2
SSIM_WEIGHT, PSNR_WEIGHT = 20, 0.2


def train_generator(
    settings: ReFace, epsilon: int, encoder: Encoder, clips: Sequence[np.ndarray], resume: Path
) -> tuple[Network, dict[str, float]]:
    """Train a new network. Each epoch samples, at random offsets, as many sequences per clip as would cover it."""
    torch.manual_seed(settings.seed)
    network = Network(settings).to(encoder.device)
    clip_indices = np.repeat(np.arange(len(clips)), [-(-len(clip) // settings.frames) for clip in clips])

    def sample_batches(rng: np.random.Generator) -> Iterator[Tensor]:
        for index in rng.permutation(clip_indices).tolist():
            start = rng.integers(max(0, len(clips[index]) - settings.frames) + 1)
            sequence = clips[index][start : start + settings.frames, :, :: rng.choice([1, -1])]
            yield torch.from_numpy(sequence.astype(np.float32)).to(encoder.device)

    def embed_frames(pixels: Tensor) -> Tensor:
        return functional.normalize(encoder.pool(encoder(pixels[None]))[0], dim=1)

    def compute_loss(clean: Tensor) -> Tensor:
        delta = resize_delta(epsilon * network(clean), clean)
        shift = (embed_frames((clean + delta).clamp(0, 255)) - embed_frames(clean)).norm(dim=1).mean()
        flicker = (delta.diff(dim=0) / epsilon).square().sum() / delta.numel()
        psnr = 10 * (255**2 / delta.square().mean()).log10()
        visibility = SSIM_WEIGHT * (settings.ssim - compute_ssim(clean, delta)).relu()
        return visibility + PSNR_WEIGHT * (settings.psnr - psnr).relu() + settings.steadiness * flicker - shift

    maps = [network.places, network.pattern]
    filters = [weight for weight in network.parameters() if all(weight is not learnt_map for learnt_map in maps)]
    # Each value of a map affects a single position, so it needs a far higher learning rate than a filter.
    groups: list[dict[str, Any]] = [{"params": filters}, {"params": maps, "lr": 20 * settings.learning_rate}]
    optimizer = torch.optim.Adam(groups, settings.learning_rate)
    schedule = {"steps_per_epoch": len(clip_indices), "warmup_epochs": settings.epochs / 20}
    options: dict[str, Any] = schedule | {"seed": settings.seed, "resume": resume, "clip_norm": 1}
    return network, train_model(network, optimizer, settings.epochs, sample_batches, compute_loss, **options)


def compute_ssim(clean: Tensor, delta: Tensor) -> Tensor:
    """Compute a differentiable SSIM without the luminance term, which a small perturbation hardly changes."""

    def compute_local_variance(frames: Tensor) -> Tensor:
        planes = frames.permute(0, 3, 1, 2)
        mean, square = (functional.avg_pool2d(values, SSIM_WINDOW, stride=2) for values in (planes, planes.square()))
        return square - mean.square()

    total_variance = compute_local_variance(clean) + compute_local_variance(clean + delta)
    return 1 - (compute_local_variance(delta) / (total_variance + SSIM_C2)).mean()
