"""The contrastive loss of equations 10-12. The negatives are the other time steps of the same clip or window."""

import torch
from torch import Tensor
from torch.nn import functional

from tva.study.attack import Attack

# In logits [batch, clean, adversarial], a clean anchor's softmax runs along axis 2 and an adversarial one's along 1.
SOFTMAX_AXES = {"clean-to-adv": (2,), "adv-to-clean": (1,), "two-way": (1, 2), "video": (1, 2)}


def loss(adversarial: Tensor, clean: Tensor, attack: Attack, step: int) -> Tensor:
    logits = _get_samples(clean, attack) @ _get_samples(adversarial, attack).mT / attack.get_temperature(step)
    axes = SOFTMAX_AXES[attack.contrast]
    terms = torch.stack([logits.log_softmax(axis).diagonal(dim1=1, dim2=2) for axis in axes])
    return -terms.mean((0, 2))


def _get_samples(features: Tensor, attack: Attack) -> Tensor:
    """Return the unit vectors that are contrasted, [batch, samples, length]."""
    batch, steps, _, width = features.shape
    # Both released scripts reshape where they need to transpose, so their samples are not time steps.
    match attack.axes:
        case "paper":
            samples = features.flatten(2)
        case "released":
            samples = features.mean(2).reshape(batch, width, steps)
        case "released-tad":
            samples = features.mean(2).mT.reshape(batch, steps, width)
    if attack.contrast == "video":
        samples = functional.adaptive_avg_pool1d(samples.mT, min(attack.segments, samples.shape[1])).mT
    return functional.normalize(samples, dim=2)
