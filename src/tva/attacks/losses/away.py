"""The displacement of each token, projected onto the negative of its clean direction.

On standardised features, that direction is what distinguishes the token from pink noise. The loss is linear, so it has
a non-zero gradient at the clean clip, and it keeps increasing after the content is removed.
"""

from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    displacement = ((clean - adversarial) * functional.normalize(clean, dim=3)).sum(3)
    return (displacement.mean(2) / clean.norm(dim=3).mean(2)).mean(1)
