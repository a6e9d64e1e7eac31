"""Helpers for the attack tests, and custom plugins written as a user would write them."""

import tempfile
from functools import cache

import numpy as np
from tiny_models import save_tiny_model

import tva
from tva.attacks.engine import perturb
from tva.attacks.transform import Transform
from tva.study.presets import resolve_preset


@cache
def load_tiny_encoder(family, precision="float32", device="cpu"):
    with tempfile.TemporaryDirectory() as directory:
        return tva.load_encoder(save_tiny_model(family, directory), device=device, precision=precision)


def make_clip(frames=8, height=32, width=32, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (frames, height, width, 3), dtype=np.uint8)


def run_attack(clips, encoder, method, seeds=None, frames_per_pass=None, **settings):
    seeds = range(len(clips)) if seeds is None else seeds
    return list(perturb(clips, encoder, resolve_preset(method, settings), seeds, frames_per_pass=frames_per_pass))


def get_delta(adversarial, clean):
    return adversarial.astype(int) - clean


def compute_rolled_error(adversarial, clean, attack, step):
    """Unlike L1, this has a gradient at the clean clip."""
    return (adversarial - clean.roll(1, -1)).square().flatten(1).mean(1)


def compute_scalar_loss(adversarial, clean, attack, step):
    return (adversarial - clean).abs().mean()


def compute_nan_loss(adversarial, clean, attack, step):
    return adversarial.flatten(1).mean(1) * float("nan")


class TopRows(Transform):
    def gradient(self, gradient):
        gradient[:, :, self.settings.options["rows"] :] = 0
        return gradient


class Detached(Transform):
    def pixels(self, pixels, span):
        return pixels.detach()
