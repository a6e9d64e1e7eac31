"""The weighted sum of an attack's losses, over windows, as a function of the features."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tva.attacks.callable_losses import load_loss
from tva.compute.spans import split_windows
from tva.encoders.base import Encoder
from tva.errors import TvaError
from tva.study.attack import Attack

type Loss = Callable[[Tensor, Tensor, Attack, int], Tensor]
"""Maps adversarial and clean float32 features [batch, steps, tokens, width], the settings and the attack step's index
to one value per clip, [batch], which the attack maximises. Pooled features have one token, plus one per probe."""


class Objective:
    def __init__(self, attack: Attack, encoder: Encoder) -> None:
        self.attack, self.encoder = attack, encoder
        self.losses: dict[str, Loss] = {name: load_loss(name) for name in attack.losses}

    def compute_gradient(self, adversarial: Tensor, clean: Tensor, step: int) -> Tensor:
        """Return the gradient with respect to `adversarial`. Only one window's graph is in memory at a time."""
        total = torch.zeros_like(clean, dtype=torch.float32)
        for window in self._get_windows(clean.shape[1]):
            features = adversarial[:, window].detach().float().requires_grad_()
            value = self._compute_value(features, clean[:, window].float(), step)
            total[:, window] += torch.autograd.grad(value, features)[0]
        return total

    def compute_partial_gradient(self, adversarial: Tensor, clean: Tensor, steps: slice, step: int) -> Tensor:
        """Return the gradient for the time steps `steps`, from their features alone. The losses must be stepwise."""
        weights = torch.zeros(clean.shape[1], 1, 1, device=clean.device)
        for window in self._get_windows(len(weights)):
            weights[window] += adversarial.shape[1] / len(weights[window])
        features = adversarial.detach().float().requires_grad_()
        (gradient,) = torch.autograd.grad(self._compute_value(features, clean[:, steps].float(), step), features)
        return gradient * weights[steps]

    def _get_windows(self, step_count: int) -> list[slice]:
        return split_windows(
            step_count, self.encoder.count_steps(self.attack.window) if self.attack.window else step_count
        )

    def _compute_value(self, adversarial: Tensor, clean: Tensor, step: int) -> Tensor:
        if self.attack.axes == "released-tad":
            adversarial, clean = self._upsample_to_frames(adversarial), self._upsample_to_frames(clean)
        total = clean.new_zeros(())
        for name, loss in self.losses.items():
            values = loss(adversarial, clean, self.attack, step)
            if not (isinstance(values, Tensor) and values.shape == (len(clean),) and values.requires_grad):
                raise TvaError(f"the loss {name!r} must return a differentiable tensor with one value per clip")
            total = total + self.attack.losses[name] * values.sum()
        return total

    def _upsample_to_frames(self, features: Tensor) -> Tensor:
        """Upsample to one time step per frame, as the detector has done where the released code reads its features."""
        upsampled = functional.interpolate(features.flatten(2).mT, scale_factor=self.encoder.step_frames, mode="linear")
        return upsampled.mT.unflatten(2, features.shape[2:])
