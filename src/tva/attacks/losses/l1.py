"""The L1 distance from the clean features, as a mean: a sum would dominate the other losses."""

from torch import Tensor

from tva.study.attack import Attack


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    return (adversarial - clean).abs().flatten(1).mean(1)
