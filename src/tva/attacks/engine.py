"""The attack loop (signed gradient ascent), and the attacks that need no gradient."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tva import plugins
from tva.attacks.gradient import PixelGradient
from tva.attacks.patch import PatchPerturbation
from tva.attacks.perturbation import Clips, Perturbation, resize_delta
from tva.compute.device import select_device
from tva.compute.prefetch import prefetch_items
from tva.compute.spans import split_spans
from tva.encoders import compilation, memory
from tva.encoders.base import Encoder
from tva.errors import TvaError
from tva.study.attack import GENERATORS, Attack

SPAN_FRAMES = 16
# A frame with this many times the encoder's input pixels takes about as much memory as its activations.
LARGE_FRAME_RATIO = 8

type Generator = Callable[[Tensor, int], Tensor]
"""Maps frames [frames, height, width, 3] and the clip's seed to a perturbation in units of 1/255, at any resolution:
[frames, 3, height, width], or [1, 3, height, width] for all frames."""


class _ZeroGradientError(TvaError):
    pass


def perturb(
    clips: Sequence[np.ndarray],
    encoder: Encoder | None,
    attack: Attack,
    seeds: Sequence[int],
    *,
    paths: Mapping[str, Path] | None = None,
    frames_per_pass: int | None = None,
) -> Iterator[np.ndarray]:
    """Attack uint8 clips [frames, height, width, 3], lazily and in order.

    A clip's result depends only on its content and its seed. `frames_per_pass`, by default derived from the device,
    affects only speed and memory: consecutive clips of one shape are batched, and a longer clip takes several passes.
    `paths` maps the names of the attack's weights to local paths.
    """
    batches = perturb_in_batches(clips, encoder, attack, seeds, paths=paths, frames_per_pass=frames_per_pass)
    return itertools.chain.from_iterable(batches)


def perturb_in_batches(
    clips: Sequence[np.ndarray],
    encoder: Encoder | None,
    attack: Attack,
    seeds: Sequence[int],
    *,
    paths: Mapping[str, Path] | None = None,
    frames_per_pass: int | None = None,
    device: str = "cpu",
) -> Iterator[list[np.ndarray]]:
    """Like `perturb`, but yield one list per batch, so that the caller can time the batches.

    `device` applies to a generator only; an encoder stays on its current device.
    """
    attack = attack.get_canonical_form()
    pairs = zip(clips, seeds, strict=True)
    if attack.generator:
        generator = _load_generator(attack, paths or {})
        return ([_run_generator(clip, generator, seed, attack.epsilon, select_device(device))] for clip, seed in pairs)
    if not attack.needs_encoder:
        return ([_add_noise(clip, attack.epsilon, seed)] for clip, seed in pairs)
    encoder = _check_encoder(encoder, attack)
    should_compile = compilation.should_compile(encoder, attack.passes * sum(map(len, clips)))
    return _attack_batches(pairs, encoder, attack, frames_per_pass, should_compile)


def compute_loss_gradient(clip: np.ndarray, encoder: Encoder, attack: Attack, seed: int) -> tuple[Tensor, Tensor]:
    """Return the starting point and the loss gradient there: float32, of the clip's shape, on the encoder's device."""
    attack = attack.get_canonical_form()
    if not attack.needs_encoder:
        raise TvaError(f"an attack without losses has no gradient; got losses={attack.losses}")
    encoder = _check_encoder(encoder, attack)
    with enable_gradients(encoder.device):
        span_frames = _get_pass_frames(encoder, attack, clip.shape, None)
        perturbation = _init_perturbation([clip], encoder, attack, [seed], span_frames)
        gradient = PixelGradient(perturbation, encoder, attack, [seed])(0)
        _check_magnitudes(_compute_magnitudes(gradient, perturbation.spans))
        return perturbation.get_pixels(slice(None))[0], gradient[0].float()


def run_gradient_ascent(
    compute_gradient: Callable[[int], Tensor | None], apply_step: Callable[[Tensor], None], step_count: int
) -> None:
    """The loop of every gradient attack. `compute_gradient` takes the step's index, and returns None to stop early."""
    for step in range(step_count):
        if (gradient := compute_gradient(step)) is None:
            break
        apply_step(gradient)


def _attack_batches(
    pairs: Iterator[tuple[np.ndarray, int]],
    encoder: Encoder,
    attack: Attack,
    frames_per_pass: int | None,
    should_compile: bool,
) -> Iterator[list[np.ndarray]]:
    for shape, group in itertools.groupby(pairs, key=lambda pair: pair[0].shape):
        pass_size = memory.PassSize(encoder, _get_pass_frames(encoder, attack, shape, frames_per_pass))
        for clips, seeds in prefetch_items(_load_batches(group, pass_size, shape[0])):
            with (
                enable_gradients(encoder.device),
                compilation.compile_blocks(encoder) if should_compile else nullcontext(),
            ):
                adversarial = pass_size.run_within_memory(partial(_attack_batch, clips, seeds, encoder, attack))
            yield adversarial


def _load_batches(
    pairs: Iterator[tuple[np.ndarray, int]], pass_size: memory.PassSize, frame_count: int
) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
    while batch := list(itertools.islice(pairs, pass_size.get_batch_size(frame_count))):
        clips, seeds = zip(*batch, strict=True)
        yield np.stack(clips), seeds


def _attack_batch(
    clips: np.ndarray, seeds: Sequence[int], encoder: Encoder, attack: Attack, pass_size: memory.PassSize
) -> list[np.ndarray]:
    adversarial = list[np.ndarray]()
    for batch_slice in split_spans(len(clips), pass_size.get_batch_size(clips.shape[1])):
        perturbation = _init_perturbation(clips[batch_slice], encoder, attack, seeds[batch_slice], pass_size.frames)
        try:
            _maximise_losses(perturbation, encoder, attack, seeds[batch_slice])
        except _ZeroGradientError:
            if not (attack.standardise and attack.start == "clean"):
                raise
            # A ReLU of frame differences has no gradient at a still clip. Only such a clip gets a random start.
            is_single_clip = len(perturbation.clean) == 1
            retry = attack.model_copy(update={"start": "random"}) if is_single_clip else attack
            for clip, seed in zip(clips[batch_slice], seeds[batch_slice], strict=True):
                adversarial.extend(_attack_batch(clip[None], [seed], encoder, retry, pass_size))
        else:
            adversarial.extend(perturbation.round_to_uint8())
    return adversarial


def _maximise_losses(perturbation: Perturbation, encoder: Encoder, attack: Attack, seeds: Sequence[int]) -> None:
    pixel_gradient = PixelGradient(perturbation, encoder, attack, seeds)
    velocity = torch.zeros_like(pixel_gradient.total) if attack.momentum else None
    magnitudes = []

    def apply_step(gradient: Tensor) -> None:
        magnitudes.append(_compute_magnitudes(gradient, perturbation.spans))
        for span in perturbation.spans:
            direction = gradient[:, span]
            if velocity is not None:
                direction /= magnitudes[-1].to(direction.dtype)
                direction = velocity[:, span].mul_(attack.momentum).add_(direction)
            perturbation.add_step(span, direction.sign(), attack.step_size)

    run_gradient_ascent(pixel_gradient, apply_step, attack.steps)
    # Checked after the loop, which avoids a host-device synchronisation in each step.
    _check_magnitudes(torch.stack(magnitudes))


def _init_perturbation(
    clips: Clips, encoder: Encoder, attack: Attack, seeds: Sequence[int], span_frames: int
) -> Perturbation:
    arguments = clips, attack.epsilon, span_frames, encoder.device
    perturbation = PatchPerturbation(*arguments, attack.patch) if attack.patch else Perturbation(*arguments)
    if attack.start == "random" or attack.patch:
        perturbation.randomise_delta(seeds, signs=False)
    return perturbation


def _add_noise(clip: np.ndarray, epsilon: int, seed: int) -> np.ndarray:
    perturbation = Perturbation([clip], epsilon, SPAN_FRAMES, torch.device("cpu"))
    perturbation.randomise_delta([seed], signs=True)
    return perturbation.round_to_uint8()[0]


def _load_generator(attack: Attack, paths: Mapping[str, Path]) -> Generator:
    assert attack.generator is not None
    if missing := sorted(attack.get_weights().keys() - paths.keys()):
        raise TvaError(f"{attack.generator.kind} loads released weights, but `paths` lacks {missing}")
    return plugins.load_plugin(GENERATORS, attack.generator.kind)(attack.generator, paths, attack.epsilon)


def _run_generator(clip: np.ndarray, generator: Generator, seed: int, epsilon: int, device: torch.device) -> np.ndarray:
    perturbation = Perturbation([clip], epsilon, SPAN_FRAMES, device)
    for span in perturbation.spans:
        pixels = perturbation.get_pixels(span)[0]
        delta = generator(pixels, seed).to(device)
        if not (delta.isfinite().all() and delta.any()):
            raise TvaError("the generated perturbation is zero or not finite: check the generator's weights")
        # Round before storing in float16, which could push a value just below x.5 over the rounding boundary.
        perturbation.add_step(span, resize_delta(delta, pixels).round(), 1)
    return perturbation.round_to_uint8()[0]


def _compute_magnitudes(gradient: Tensor, frame_spans: Sequence[slice]) -> Tensor:
    """Return each clip's mean absolute gradient, reduced per frame first so that it does not depend on the spans."""
    frame_means = [gradient[:, span].abs().mean((2, 3, 4), keepdim=True, dtype=torch.float32) for span in frame_spans]
    return torch.cat(frame_means, dim=1).mean(1, keepdim=True)


def _check_magnitudes(magnitudes: Tensor) -> None:
    if not magnitudes.isfinite().all():
        raise TvaError("the attack's gradient is not finite: check the encoder's weights and precision, and the losses")
    if not magnitudes.all():
        raise _ZeroGradientError(
            "the attack's gradient is zero, which is no evidence of robustness: the encoder ignores its input, "
            "or the losses are flat (`bicon` and `tc` need at least two time steps, and most need `start: random`)"
        )


def _get_pass_frames(encoder: Encoder, attack: Attack, shape: Sequence[int], frame_count: int | None) -> int:
    """Return the number of frames per pass: a positive multiple of `encoder.clip_frames`."""
    if frame_count is None:
        oversize = shape[1] * shape[2] // (LARGE_FRAME_RATIO * encoder.size**2)
        frame_count = memory.get_frames_per_pass(encoder, backward=True) // (1 + oversize) // (1 + len(attack.probes))
    return max(1, frame_count // encoder.clip_frames) * encoder.clip_frames


def _check_encoder(encoder: Encoder | None, attack: Attack) -> Encoder:
    if not isinstance(encoder, Encoder):
        raise TvaError(f"this attack needs an encoder from `tva.load_encoder`, not {type(encoder).__name__}")
    if attack.block and attack.block > len(encoder.blocks):
        raise TvaError(f"`block` is {attack.block}, but the encoder has {len(encoder.blocks)} blocks")
    if encoder.std.is_inference():
        raise TvaError("the encoder was loaded under `torch.inference_mode`, which disables gradients: load it outside")
    return encoder


@contextmanager
def enable_gradients(device: torch.device) -> Iterator[None]:
    """Override the caller's grad and autocast modes: the attack needs gradients, and float32 losses."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        yield
