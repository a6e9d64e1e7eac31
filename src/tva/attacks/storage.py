"""An adversarial clip on disk: its exact difference from the clean clip, and its metrics."""

from pathlib import Path

import numpy as np

from tva.errors import TvaError
from tva.storage.arrays import read_array, read_small_arrays, write_arrays


def write_perturbation(path: Path, clean: np.ndarray, adversarial: np.ndarray, epsilon: int, **metrics: float) -> None:
    """Store uint8 frames with `max_linf`, the L-infinity norm that a reader will see. It must not exceed `epsilon`."""
    if adversarial.shape != clean.shape or not adversarial.dtype == clean.dtype == np.uint8:
        raise TvaError(
            f"{path}: both clips must be uint8 and of one shape, "
            f"not {clean.dtype} {clean.shape} and {adversarial.dtype} {adversarial.shape}"
        )
    difference = (adversarial - clean).view(np.int8)
    # The difference wraps around, so the change is measured on the frames that it restores.
    changes = (
        (frame + change.view(np.uint8)).astype(np.int16) - frame
        for frame, change in zip(clean, difference, strict=True)
    )
    max_linf = max(int(np.abs(change).max()) for change in changes)
    if max_linf > epsilon:
        raise TvaError(f"{path}: a pixel moved by {max_linf} levels, past the budget of {epsilon}")
    metrics |= {"max_linf": max_linf}
    write_arrays(path, compress=True, difference=difference, names=list(metrics), values=list(metrics.values()))


def read_perturbed_frames(path: Path, clean: np.ndarray) -> np.ndarray:
    frames = read_array(path, "difference").view(np.uint8)
    if frames.shape != clean.shape:
        raise TvaError(f"{path} was made for a clip of shape {frames.shape}, not {clean.shape}")
    frames += clean
    return frames


def read_perturbation_metrics(path: Path) -> dict[str, float]:
    names, values = read_small_arrays(path, "names", "values").values()
    return {str(name): float(value) for name, value in zip(names, values, strict=True)}
