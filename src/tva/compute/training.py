"""The training loop: seeded, and resumable with identical final weights."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tva.errors import TvaError
from tva.storage.files import FORMAT_VERSION, check_version, write_atomically

log = logging.getLogger(__name__)

# If epochs are short, checkpoints are skipped so that saving takes at most this fraction of the time.
MAX_SAVE_FRACTION = 0.05


def train_model[Batch](
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    epochs: int,
    sample_batches: Callable[[np.random.Generator], Iterable[Batch]],
    compute_loss: Callable[[Batch], Tensor],
    *,
    steps_per_epoch: int,
    warmup_epochs: float,
    seed: int,
    resume: Path,
    clip_norm: float | None = None,
    average_decay: float | None = None,
) -> dict[str, float]:
    """Train the optimizer's parameters, and leave the model in evaluation mode.

    `sample_batches` yields one epoch. The optimizer's learning rates are the peaks of a warm-up and a cosine decay.
    With `average_decay`, the final weights are their exponential moving average. The file `resume` holds the training
    checkpoint, and the caller removes it after storing the result.
    """
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    averages = [weight.detach().clone() for weight in weights] if average_decay else []
    checkpoint = _TrainingCheckpoint(resume, optimizer, [*weights, *averages, *_get_persistent_buffers(model)])
    losses = checkpoint.restore_state()
    total_steps = epochs * steps_per_epoch
    warmup_steps = min(round(warmup_epochs * steps_per_epoch), total_steps // 2)

    model.train()
    for epoch in range(len(losses), epochs):
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        batch_losses = []
        for step, batch in enumerate(sample_batches(rng), start=epoch * steps_per_epoch):
            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * get_rate_factor(step, warmup_steps, total_steps)
            batch_loss = compute_loss(batch)
            batch_losses.append(batch_loss.item())
            if not math.isfinite(batch_losses[-1]):
                raise TvaError(
                    f"training diverged in epoch {epoch + 1} with loss {batch_losses[-1]}: lower the learning rate"
                )
            batch_loss.backward()
            if clip_norm:
                nn.utils.clip_grad_norm_(weights, clip_norm, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            if average_decay:
                # The decay grows with the step, or a short run's average would stay near the initial weights.
                _interpolate_tensors(averages, weights, 1 - min(average_decay, (1 + step) / (10 + step)))
        losses.append(float(np.mean(batch_losses)))
        log.info("epoch %d of %d: loss %.4f", epoch + 1, epochs, losses[-1])
        checkpoint.save_state(losses)
    if average_decay:
        _interpolate_tensors(weights, averages, 1)
    model.eval()
    return {"first_loss": losses[0], "final_loss": losses[-1]}


def get_rate_factor(step: int, warmup: int, total: int) -> float:
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


@torch.no_grad()
def _interpolate_tensors(tensors: list[Tensor], targets: list[Tensor], weight: float) -> None:
    torch._foreach_lerp_(tensors, targets, weight)


def _get_persistent_buffers(model: nn.Module) -> list[Tensor]:
    state = model.state_dict()
    return [buffer for name, buffer in model.named_buffers() if name in state]


class _TrainingCheckpoint:
    """A file with the tensors that training updates, the optimizer's state and each finished epoch's loss."""

    def __init__(self, path: Path, optimizer: torch.optim.Optimizer, tensors: list[Tensor]) -> None:
        self.path, self.optimizer = path, optimizer
        self.tensors = [tensor.detach() for tensor in tensors]
        self.next_save_time = -math.inf

    def restore_state(self) -> list[float]:
        if not self.path.exists():
            return []
        saved = torch.load(self.path, map_location="cpu", weights_only=True)
        check_version(saved["format_version"], self.path)
        for tensor, value in zip(self.tensors, saved["tensors"], strict=True):
            tensor.copy_(value)
        self.optimizer.load_state_dict(saved["optimizer"])
        log.info("resuming after epoch %d", len(saved["losses"]))
        return saved["losses"]

    def save_state(self, losses: list[float]) -> None:
        start = time.monotonic()
        if start < self.next_save_time:
            return
        state = {"tensors": self.tensors, "optimizer": self.optimizer.state_dict(), "losses": losses}
        with write_atomically(self.path) as temporary_path:
            torch.save({"format_version": FORMAT_VERSION, **state}, temporary_path)
        self.next_save_time = start + (time.monotonic() - start) / MAX_SAVE_FRACTION
