"""Theorem 1's metric: the cosine similarity between the surrogate's gradient and the victim's white-box gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity


def compute_gradient_cosine(model: Callable[[Tensor], Tensor], clean: Tensor, point: Tensor, gradient: Tensor) -> float:
    """The cosine between `gradient` and the white-box one at `point`: that of the L1 change in the victim's logits."""
    with torch.no_grad():
        clean_logits = model(clean[None])
    point = point.detach().requires_grad_()
    (white_box,) = torch.autograd.grad((model(point[None]) - clean_logits).abs().mean(), point)
    return float(cosine_similarity(white_box.flatten().double(), gradient.flatten().double(), dim=0, eps=1e-30))
