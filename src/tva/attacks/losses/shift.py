"""The displacement of each time step's unit embedding, which is what a face verifier compares."""

from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    displacement = functional.normalize(adversarial, dim=3) - functional.normalize(clean, dim=3)
    return displacement.norm(dim=3).mean((1, 2))
