"""Feature tuning mixup (Liang et al., 2025), on the outputs of the encoder's blocks.

A time step corresponds to an image in the paper. To keep memory independent of the clip's length, clean features are
stored for a few evenly spaced steps, and all steps of a clip use one learnt feature perturbation per block.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tva.attacks.transform import Transform
from tva.encoders.base import Encoder
from tva.study.attack import Ftm


class Mixture(NamedTuple):
    selected: Tensor
    """Whether the block is mixed for each clip, [batch]."""
    source_indices: Tensor
    """The index of the stored clean step that each step is mixed with, [batch, steps]."""
    mix_ratios: Tensor
    """The weight of the clean features, [batch, steps, width]; zero for a clip that is not selected."""


class FeatureTuningMixup(Transform):
    def __init__(
        self, settings: Ftm, encoder: Encoder, shape: Sequence[int], randoms: Sequence[np.random.Generator]
    ) -> None:
        super().__init__(settings, encoder, shape, randoms)
        step_count = encoder.count_steps(self.frames)
        self.stored_steps = np.linspace(0, step_count - 1, min(step_count, settings.moments)).round().astype(int)
        self.clean: dict[int, Tensor] = {}
        self.deltas: dict[int, Tensor] = {}
        self.mixtures: dict[int, Mixture] = {}

    def observing(self, span: slice) -> AbstractContextManager[None]:
        return self._register_hooks(self._store_features, span)

    def altering(self, span: slice) -> AbstractContextManager[None]:
        return self._register_hooks(self._mix_features, span)

    def learnt(self) -> list[Tensor]:
        return [self.deltas[block] for block in self.mixtures]

    def draw(self, copy: int) -> None:
        self._update_deltas()
        self.mixtures = {}
        for block, clean in self.clean.items():
            selected = [rng.random() < self.settings.probability for rng in self.randoms]
            if any(selected):
                self.mixtures[block] = self._sample_mixture(selected)
                self.deltas.setdefault(block, torch.zeros_like(clean[:, :1], dtype=torch.float32))
                self.deltas[block].requires_grad_()

    def _update_deltas(self) -> None:
        """Take one gradient descent step on the previous pass's feature perturbations; the pixels ascend that loss."""
        for block, mixture in self.mixtures.items():
            delta = self.deltas[block]
            assert delta.grad is not None
            self.deltas[block] = delta.detach() - mixture.selected.view(-1, 1, 1, 1) * delta.grad

    def _sample_mixture(self, selected: list[bool]) -> Mixture:
        step_count, stored_count = self._count_padded_steps(self.frames), len(self.stored_steps)
        nearest = abs(np.arange(step_count)[:, None] - self.stored_steps).argmin(1)
        source_indices = np.zeros((len(selected), step_count), np.int64)
        mix_ratios = np.zeros((len(selected), step_count, self.encoder.width), np.float32)
        for clip in np.flatnonzero(selected).tolist():
            # Any stored step except the nearest, unless it is the only one.
            offsets = self.randoms[clip].integers(1, max(2, stored_count), step_count)
            source_indices[clip] = (nearest + offsets) % stored_count
            mix_ratios[clip] = self.settings.mix * self.randoms[clip].random(mix_ratios.shape[1:], np.float32)
        arrays = (np.array(selected), source_indices, mix_ratios)
        return Mixture(*(torch.from_numpy(array).to(self.encoder.device, non_blocking=True) for array in arrays))

    def _store_features(self, block: int, hidden: Tensor, steps: slice) -> Tensor:
        if block not in self.clean:
            self.clean[block] = hidden.new_empty(len(hidden), len(self.stored_steps), *hidden.shape[2:])
        for index, step in enumerate(self.stored_steps):
            if steps.start <= step < steps.stop:
                self.clean[block][:, index] = hidden[:, step - steps.start]
        return hidden

    def _mix_features(self, block: int, hidden: Tensor, steps: slice) -> Tensor:
        if block not in self.deltas:
            return hidden
        delta, altered = self.deltas[block], hidden.float()
        scale = self.settings.strength * _compute_norm(altered) / (_compute_norm(delta) + 1e-7)
        altered = altered.addcmul(scale, delta)
        if mixture := self.mixtures.get(block):
            clips = torch.arange(len(hidden), device=hidden.device)[:, None]
            source_features = self.clean[block][clips, mixture.source_indices[:, steps]]
            altered = altered.lerp(source_features.float(), mixture.mix_ratios[:, steps, None])
        return altered.to(hidden.dtype)

    def _count_padded_steps(self, frames: int) -> int:
        return self.encoder.count_steps(frames + -frames % self.encoder.clip_frames)

    @contextmanager
    def _register_hooks(self, action: Callable[[int, Tensor, slice], Tensor], span: slice) -> Iterator[None]:
        """Pass each block's output through `action`, as [batch, steps, tokens, width]."""
        steps = slice(self.encoder.count_steps(span.start), self._count_padded_steps(span.stop))
        shape = (len(self.randoms), steps.stop - steps.start, -1, self.encoder.width)

        def apply_action(block: int, module: Any, inputs: Any, output: Tensor) -> Tensor:
            return action(block, output.reshape(shape), steps).reshape(output.shape)

        with ExitStack() as hooks:
            for block, module in enumerate(self.encoder.blocks):
                hooks.enter_context(module.register_forward_hook(partial(apply_action, block)))
            yield


def _compute_norm(features: Tensor) -> Tensor:
    return torch.linalg.vector_norm(features.detach(), dim=(2, 3), keepdim=True)


build = FeatureTuningMixup
