"""Translation invariance (Dong et al., 2019): blurring the gradient approximates averaging it over shifted copies."""

import torch
from torch import Tensor

from tva.attacks.transform import Transform
from tva.compute.filters import apply_gaussian_blur


class TranslationInvariance(Transform):
    def gradient(self, gradient: Tensor) -> Tensor:
        return apply_gaussian_blur(
            gradient, torch.linspace(-3, 3, self.settings.kernel, device=gradient.device), "constant"
        )


build = TranslationInvariance
