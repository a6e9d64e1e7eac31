"""The temporal consistency loss of equation 16: the cosine distance between consecutive adversarial time steps."""

from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    # The released language-model script pairs neighbouring channels, and takes their cosine along the tokens.
    vectors = adversarial.mT if attack.axes == "released" else adversarial.flatten(2)
    directions = functional.normalize(vectors, dim=-1)
    distances = 1 - (directions[..., 1:, :] * directions[..., :-1, :]).sum(-1).flatten(1)
    # A single time step has no neighbour, so its loss is zero.
    return distances.sum(1) / max(1, distances.shape[1])
