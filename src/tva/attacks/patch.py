"""A digital adversarial patch: one image that covers the same rectangle in every frame."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tva.attacks.perturbation import Clips, Perturbation
from tva.study.attack import Patch


class PatchPerturbation(Perturbation):
    """All frames start from the same patch and take the same steps, so at `epsilon=255` their patches stay equal."""

    def __init__(self, clips: Clips, epsilon: int, span_frames: int, device: torch.device, patch: Patch) -> None:
        super().__init__(clips, epsilon, span_frames, device)
        self.region = (slice(None), slice(None), *patch.get_region(*self.clean.shape[2:4]))

    def randomise_delta(self, seeds: Sequence[int], *, signs: bool) -> None:
        covered = self.clean[self.region]
        images = np.stack([np.random.default_rng(seed).integers(256, size=(1, *covered.shape[2:])) for seed in seeds])
        self.delta[self.region] = (torch.from_numpy(images).to(self.delta) - covered).clamp(-self.epsilon, self.epsilon)

    def constrain_gradient(self, gradient: Tensor) -> Tensor:
        mean_gradient = gradient[self.region].mean(1, keepdim=True)
        gradient.zero_()[self.region] = mean_gradient
        return gradient
