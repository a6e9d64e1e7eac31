"""The displacement of the time-averaged unit embedding, which rewards moving all frames in the same direction."""

from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    displacement = functional.normalize(adversarial, dim=3) - functional.normalize(clean, dim=3)
    return displacement.mean(1).norm(dim=2).mean(1)
