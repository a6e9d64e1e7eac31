"""The increase in distance between consecutive time steps over the clean clip. Use it with a negative weight."""

from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    excess = (_compute_drift(adversarial) - _compute_drift(clean)).relu().flatten(1)
    # A single time step has no neighbour, so its loss is zero.
    return excess.sum(1) / max(1, excess.shape[1])


def _compute_drift(features: Tensor) -> Tensor:
    return functional.normalize(features, dim=3).diff(dim=1).norm(dim=3)
