"""The gradient of an attack's objective with respect to the pixels, computed within the memory of one pass."""

import itertools
import math
import zlib
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from tva import plugins
from tva.attacks.features import FeatureExtractor, Tap
from tva.attacks.objective import Objective
from tva.attacks.perturbation import Perturbation
from tva.attacks.transform import Transform
from tva.compute.spans import get_stage_spans
from tva.encoders.base import Encoder
from tva.encoders.int8 import IntegerBackward
from tva.errors import TvaError
from tva.study.attack import TRANSFORMS, Attack

type FeaturesByTap = dict[Tap, Tensor]


class PixelGradient:
    """Created once per batch, and called once per attack step."""

    def __init__(self, perturbation: Perturbation, encoder: Encoder, attack: Attack, seeds: Sequence[int]) -> None:
        self.perturbation, self.encoder, self.attack = perturbation, encoder, attack
        self.objective, self.features = Objective(attack, encoder), FeatureExtractor(encoder, attack)
        self.transforms = [self._build_transform(name, seeds) for name in attack.transforms]
        self.clean: FeaturesByTap = {}
        if not attack.first_pass_is_clean:
            self.clean = _concatenate_features([self._compute_clean_features(span) for span in perturbation.spans])
        # The gradient is backpropagated through the encoder, so a dtype wider than the encoder's adds no precision.
        self.total = torch.empty_like(perturbation.clean, dtype=encoder.dtype)

    def __call__(self, step: int) -> Tensor:
        """Return the gradient, averaged over the transforms' copies. The next call overwrites the tensor."""
        self.total.zero_()
        counts = self.attack.copies.values()
        add_pass = self._add_stepwise_pass if self.attack.is_stepwise else self._add_pass
        for copies in itertools.product(*map(range, counts)):
            for transform, copy in zip(self.transforms, copies, strict=True):
                transform.draw(copy)
            add_pass(step, 1 / math.prod(counts))
        return self.perturbation.constrain_gradient(self.total)

    def _add_stepwise_pass(self, step: int, weight: float) -> None:
        """Accumulate the gradient of stepwise losses. Spans are then independent, and each needs one forward pass."""
        is_clean = not self.clean
        for span in self.perturbation.spans:
            pixels, features = self._run_forward(span, self.features.taps if is_clean else self.features.get_taps(step))
            if is_clean:
                self._store_clean_features(span, features)
                features = {tap: features[tap] for tap in self.features.get_taps(step)}
            steps = self._get_step_slice(span)
            upstream = {
                tap: weight * self.objective.compute_partial_gradient(tensor, self.clean[tap], steps, step)
                for tap, tensor in features.items()
            }
            self._run_backward(span, pixels, features, upstream)

    def _add_pass(self, step: int, weight: float) -> None:
        """Accumulate the gradient of losses that compare time steps, by splitting the chain rule at the features.

        The first span keeps its autograd graph. The others run without one, and again just before their backward pass.
        """
        first_span, *other_spans = self.perturbation.spans
        taps = self.features.get_taps(step)
        with torch.no_grad():
            other_features = [self._run_forward(span, taps)[1] for span in other_spans]
        pixels, features = self._run_forward(first_span, taps)
        chunks = [{tap: tensor.detach() for tap, tensor in features.items()}, *other_features]
        upstream = {
            tap: self.objective.compute_gradient(tensor, self.clean[tap], step).mul_(weight)
            for tap, tensor in _concatenate_features(chunks).items()
        }
        for span in self.perturbation.spans:
            if span != first_span:
                pixels, features = self._run_forward(span, taps)
            steps = self._get_step_slice(span)
            self._run_backward(span, pixels, features, {tap: tensor[:, steps] for tap, tensor in upstream.items()})

    def _run_forward(self, span: slice, taps: Sequence[Tap]) -> tuple[Tensor, FeaturesByTap]:
        source_span, *output_spans = get_stage_spans(self.transforms, span)
        transformed = pixels = self.perturbation.get_pixels(source_span).requires_grad_()
        with ExitStack() as stack:
            for transform, output_span in zip(self.transforms, output_spans, strict=True):
                transformed = transform.pixels(transformed, output_span)
            for transform in self.transforms:
                stack.enter_context(transform.altering(span))
            if self.encoder.integer_backward:
                stack.enter_context(IntegerBackward())
            return pixels, self.features(transformed, taps)

    def _run_backward(self, span: slice, pixels: Tensor, features: FeaturesByTap, upstream: FeaturesByTap) -> None:
        if all(tensor.requires_grad for tensor in features.values()):
            parameters = [tensor for transform in self.transforms for tensor in transform.learnt()]
            output_gradients = [upstream[tap].to(tensor.dtype) for tap, tensor in features.items()]
            torch.autograd.backward(list(features.values()), output_gradients, inputs=[pixels, *parameters])
        if (gradient := pixels.grad) is None:
            raise TvaError("no gradient reaches the pixels: the encoder and every transform must be differentiable")
        for transform in self.transforms:
            gradient = transform.gradient(gradient)
        self.total[:, get_stage_spans(self.transforms, span)[0]] += gradient.to(self.total.dtype)

    @torch.no_grad()
    def _compute_clean_features(self, span: slice) -> FeaturesByTap:
        with ExitStack() as stack:
            for transform in self.transforms:
                stack.enter_context(transform.observing(span))
            return self.features(self.perturbation.clean[:, span], self.features.taps)

    def _store_clean_features(self, span: slice, features: FeaturesByTap) -> None:
        step_count = self.encoder.count_steps(self.total.shape[1])
        for tap, tensor in features.items():
            if tap not in self.clean:
                self.clean[tap] = tensor.new_empty(len(tensor), step_count, *tensor.shape[2:])
            self.clean[tap][:, self._get_step_slice(span)] = tensor.detach()

    def _get_step_slice(self, span: slice) -> slice:
        return slice(self.encoder.count_steps(span.start), self.encoder.count_steps(span.stop))

    def _build_transform(self, name: str, seeds: Sequence[int]) -> Transform:
        # Each transform has separate random streams, so adding a transform does not change the others' samples.
        randoms = [np.random.default_rng([seed, zlib.crc32(name.encode())]) for seed in seeds]
        build = plugins.load_plugin(TRANSFORMS, name)
        return build(self.attack.transforms[name], self.encoder, self.perturbation.clean.shape, randoms)


def _concatenate_features(chunks: Sequence[FeaturesByTap]) -> FeaturesByTap:
    return {tap: torch.cat([chunk[tap] for chunk in chunks], dim=1) for tap in chunks[0]}
