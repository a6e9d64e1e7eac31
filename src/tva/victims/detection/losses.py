"""Label assignment, and the focal and distance-IoU losses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tva.victims.detection.head import Points

CENTRE_RADIUS = 1.5
"""A point can be a positive for an action whose centre is less than this many strides away."""
FOCAL_ALPHA = 0.25


class Losses(NamedTuple):
    """Sums over a batch."""

    classification: Tensor
    regression: Tensor
    positives: Tensor
    """The number of positive points, at least 1."""


def compute_detection_losses(points: Points, actions: Sequence[Tensor], quality_power: float) -> Losses:
    """`actions` holds each window's ground truth [count, 3] as start, end and class."""
    assigned = [_assign_targets(points, rows.to(points.positions)) for rows in actions]
    class_targets = torch.stack([labels for labels, _ in assigned]) & points.valid[..., None]
    positive = class_targets.any(2, keepdim=True)
    regressed = positive if points.segments.shape[2] == 1 else class_targets
    targets = torch.stack([segments for _, segments in assigned])[:, :, None].expand_as(points.segments)
    distance_iou, generalised_iou = _compute_ious(points.segments[regressed], targets[regressed])
    focal = _compute_focal_loss(points.logits, class_targets)
    if quality_power:
        focal = focal * torch.ones_like(focal).masked_scatter(regressed, generalised_iou**quality_power)
    return Losses(focal[points.valid].sum(), (1 - distance_iou).sum(), positive.sum().clamp(min=1))


def _assign_targets(points: Points, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's classes [points, classes] and segment [points, 2]: those of its shortest eligible action."""
    _, point_count, class_count = points.logits.shape
    if not len(actions):
        return actions.new_zeros(point_count, class_count, dtype=torch.bool), actions.new_zeros(point_count, 2)
    start, end, label = actions.T
    position, stride = points.positions[:, None], points.strides[:, None]
    central = (start < position) & (position < end) & ((position - (start + end) / 2).abs() < CENTRE_RADIUS * stride)
    # A level's regression range is 2 to 4 strides. The first level has no lower bound, and the last no upper bound.
    extent = torch.maximum(position - start, end - position) / stride
    on_level = ((extent >= 2) | (stride == 1)) & ((extent <= 4) | (stride == stride.max()))
    eligible = central & on_level
    lengths = torch.where(eligible, end - start, torch.inf)
    shortest, index = lengths.min(1)
    selected = eligible & (lengths <= shortest[:, None] + 1e-3)
    labels = selected.float() @ functional.one_hot(label.long(), class_count).float()
    return labels > 0, actions[index, :2]


def _compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    error = torch.where(targets, -logits, logits)
    return torch.where(targets, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * error.sigmoid() ** 2 * functional.softplus(error)


def _compute_ious(predicted: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Distance IoU and generalised IoU of pairs of segments [count, 2]."""
    minimum, maximum = torch.minimum(predicted, target), torch.maximum(predicted, target)
    intersection = (minimum[:, 1] - maximum[:, 0]).clamp(min=0)
    union = (predicted.diff() + target.diff())[:, 0] - intersection
    hull = maximum[:, 1] - minimum[:, 0]
    iou = intersection / union.clamp(min=1e-7)
    offset = (predicted - target).mean(1)
    return iou - offset**2 / (hull**2).clamp(min=1e-7), iou - (hull - union) / (hull + 1e-6)
