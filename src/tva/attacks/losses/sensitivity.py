"""The increase in each embedding's displacement under the `probes` over the clean clip. Use a negative weight."""

from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    return (_compute_sensitivity(adversarial) - _compute_sensitivity(clean)).relu().mean((1, 2))


def _compute_sensitivity(features: Tensor) -> Tensor:
    """Token 0 is the frame's embedding, and the others are those under each probe."""
    directions = functional.normalize(features, dim=3)
    return (directions[:, :, 1:] - directions[:, :, :1]).norm(dim=3)
