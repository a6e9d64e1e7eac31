"""Benign corruptions of real video, which an attack detector should not flag."""

import numpy as np

from tva.defences.chain import apply_defence
from tva.study.attack_detection import BenignCorruption
from tva.study.defence import parse_defence

SHOT_FRAMES = 5
CORRUPTION_CHAINS = {
    "uneven-rate": parse_defence({"kind": "drop", "share": 0.5}),
    "compression": parse_defence({"kind": "h264", "crf": 32}),
    "sensor-noise": parse_defence({"kind": "grain", "sigma": 5}),
}


def apply_corruption(frames: np.ndarray, nuisance: BenignCorruption, seed: int, other_frames: np.ndarray) -> np.ndarray:
    """Apply the corruption `nuisance`. Scene cuts alternate between `frames` and `other_frames`."""
    if nuisance in CORRUPTION_CHAINS:
        return apply_defence(frames, CORRUPTION_CHAINS[nuisance], seed)
    indices, corrupted = np.arange(len(frames)), np.array(frames)
    is_other_shot = indices // SHOT_FRAMES % 2 == 1
    corrupted[is_other_shot] = other_frames[indices[is_other_shot] % len(other_frames)]
    return corrupted
