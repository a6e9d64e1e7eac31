"""Compare the attacks with torchattacks, on the same encoder and loss."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from attack_parts import compute_rolled_error, load_tiny_encoder, make_clip
from torch.nn import functional

import tva
from tva.attacks.engine import compute_loss_gradient
from tva.attacks.losses import l1
from tva.attacks.perturbation import Perturbation
from tva.attacks.transforms.di import DiverseInputs
from tva.study.presets import resolve_preset

SPEC = find_spec("torchattacks")
pytestmark = pytest.mark.skipif(SPEC is None, reason="pip install --no-deps torchattacks==3.5.1")
STEPS = 6


class Classifier(torch.nn.Module):
    """Takes a clip as one image of stacked frames. Its cross-entropy for class 1 is the loss plus a constant."""

    def __init__(self, clean, loss):
        super().__init__()
        self.encoder, self.loss, self.shape = load_tiny_encoder("dinov2"), loss, (1, *clean.shape)
        self.clean = self.extract_features(torch.from_numpy(clean)[None])

    def extract_features(self, pixels):
        return self.encoder.pool(self.encoder(pixels))[:, :, None]

    def forward(self, image):
        image = functional.interpolate(image, (self.shape[1] * self.shape[2], self.shape[3]), mode="bilinear")
        loss = self.loss(
            self.extract_features(255 * image.permute(0, 2, 3, 1).reshape(self.shape)), self.clean, None, 0
        )
        return torch.stack([loss + 50, torch.zeros(1)], dim=1)


def stack_frames(frames):
    return torch.as_tensor(frames).flatten(0, 1).permute(2, 0, 1)[None] / 255


@pytest.fixture
def run_torchattacks(monkeypatch):
    # The package's own __init__ imports torchvision, which these attacks do not use.
    package = ModuleType("torchattacks")
    package.__path__ = SPEC.submodule_search_locations
    monkeypatch.setitem(sys.modules, "torchattacks", package)

    def run_method(name, clean, loss=compute_rolled_error, **settings):
        method = getattr(import_module(f"torchattacks.attacks.{name.lower()}"), name)
        method = method(Classifier(clean, loss).eval(), eps=8 / 255, alpha=2 / 255, steps=STEPS, **settings)
        image = method(stack_frames(clean), torch.tensor([1]))
        return (255 * image[0]).permute(1, 2, 0).reshape(clean.shape).numpy()

    return run_method


@pytest.fixture
def run_tva(monkeypatch):
    """Most torchattacks methods have no random start, so tva's is disabled, with a loss that needs none."""
    monkeypatch.setattr(Perturbation, "randomise_delta", lambda *_, **__: None)
    settings = {"steps": STEPS, "losses": {"attack_parts:compute_rolled_error": 1}}
    return lambda method, clean, **overrides: tva.attack(
        clean, load_tiny_encoder("dinov2"), method, **settings, **overrides
    )


def assert_frames_match(rounded, exact):
    assert np.mean(np.abs(rounded - exact) > 0.51) < 0.002


@pytest.mark.parametrize(
    ("method", "frames", "name", "settings"),
    [
        ("i-fgsm", 4, "BIM", {}),
        ("mi-fgsm", 4, "MIFGSM", {}),
        ("ti-fgsm", 1, "TIFGSM", {"diversity_prob": 0}),
        # Without momentum there is no Nesterov step, which leaves the scales.
        ("sim", 4, "SINIFGSM", {"decay": 0}),
    ],
)
def test_output_matches_torchattacks(run_tva, run_torchattacks, method, frames, name, settings):
    assert_frames_match(run_tva(method, make_clip(frames)), run_torchattacks(name, make_clip(frames), **settings))


def test_ti_with_decaying_momentum(run_tva, run_torchattacks):
    assert_frames_match(
        run_tva("ti-fgsm", make_clip(1), momentum=0.7),
        run_torchattacks("TIFGSM", make_clip(1), diversity_prob=0, decay=0.7),
    )


def test_pgd_from_the_same_start(run_torchattacks, monkeypatch):
    encoder, clean = load_tiny_encoder("dinov2"), make_clip(4)
    start, _ = compute_loss_gradient(clean, encoder, resolve_preset("i-fgsm", {}), seed=0)
    adversarial = tva.attack(clean, encoder, "i-fgsm", steps=STEPS)
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda *_: stack_frames(start) - stack_frames(clean))
    assert_frames_match(adversarial, run_torchattacks("PGD", clean, l1.loss))


def test_di_with_the_same_random_samples(run_tva, run_torchattacks, monkeypatch):
    samples, sample_placement = [], DiverseInputs._sample_placement

    def record_placement(self, rng):
        placement = sample_placement(self, rng)
        samples.extend(torch.tensor([n]) for n in (placement.size[0], placement.padding[2], placement.padding[0]))
        return placement

    monkeypatch.setattr(DiverseInputs, "_sample_placement", record_placement)
    adversarial = run_tva("di-fgsm", make_clip(1), transforms={"di": {"probability": 1}})
    assert {int(size) for size in samples[::3]} <= {32, 33, 34}
    monkeypatch.setattr(torch, "randint", Mock(side_effect=samples))
    assert_frames_match(adversarial, run_torchattacks("DIFGSM", make_clip(1), resize_rate=1.1, diversity_prob=1))
