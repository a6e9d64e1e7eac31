import copy

import numpy as np
import pytest
import torch
from attack_parts import get_delta, load_tiny_encoder, make_clip
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tva
from tva.attacks.storage import read_perturbation_metrics, read_perturbed_frames, write_perturbation
from tva.encoders.base import Encoder
from tva.encoders.families.generic import CustomClassifierEncoder
from tva.errors import TvaError


def test_tensor_input_returns_a_tensor():
    adversarial = tva.attack(torch.from_numpy(make_clip()), load_tiny_encoder("xclip"))
    assert adversarial.dtype == torch.uint8
    np.testing.assert_array_equal(adversarial, tva.attack(make_clip(), load_tiny_encoder("xclip")))


def test_a_read_only_reversed_view_is_accepted():
    view = make_clip()[..., ::-1]
    view.flags.writeable = False
    np.testing.assert_array_equal(*(tva.attack(frames, load_tiny_encoder("xclip")) for frames in (view, view.copy())))


class ViewClassifier(nn.Module):
    """Flattens its feature map with `Tensor.view`, which fails on a channels-last tensor."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convolution, self.head = nn.Conv2d(3, 8, 8, stride=8), nn.Linear(8 * 4 * 4, 3)

    def forward(self, clips):
        features = self.convolution(clips.view(-1, *clips.shape[2:]))
        return self.head(features.view(len(features), -1)).unflatten(0, clips.shape[:2]).mean(1)


class ViewEncoder(Encoder):
    def __init__(self):
        super().__init__(width=3, size=32, patch=8, mean=[0.5] * 3, std=[0.5] * 3)
        self.layers = nn.ModuleList([ViewClassifier()])

    @property
    def blocks(self):
        return self.layers

    def patches(self, frames):
        return frames

    def run_block(self, index, hidden):
        return self.layers[index](hidden.flatten(0, 1)[:, None]).view(*hidden.shape[:2], 1, -1)


@pytest.mark.parametrize("shape", [(4, 32, 32), (6, 40, 57)], ids=["native", "resized-and-padded"])
@pytest.mark.parametrize(
    "build", [lambda: CustomClassifierEncoder(ViewClassifier(), 32, 4), ViewEncoder], ids=["classifier", "encoder"]
)
def test_custom_models_receive_contiguous_frames(build, shape):
    encoder, clean = build().freeze_weights(torch.device("cpu"), torch.float32), make_clip(*shape)
    adversarial = tva.attack(clean, encoder, "mi-fgsm")
    assert np.abs(get_delta(adversarial, clean)).max() == 8
    non_contiguous = torch.from_numpy(clean.transpose(0, 3, 1, 2).copy()).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(tva.attack(non_contiguous, encoder, "mi-fgsm"), adversarial)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_grad_and_autocast_modes_do_not_change_the_result(mode):
    encoder = load_tiny_encoder("xclip")
    with mode():
        adversarial = tva.attack(torch.from_numpy(make_clip()), encoder, "tva-ftm")
    np.testing.assert_array_equal(adversarial, tva.attack(make_clip(), encoder, "tva-ftm"))


def test_encoder_created_in_inference_mode_is_rejected():
    encoder = load_tiny_encoder("xclip")
    with torch.inference_mode():
        encoder = copy.deepcopy(encoder)
    with pytest.raises(TvaError, match="inference_mode"):
        tva.attack(make_clip(), encoder)


def test_global_random_state_and_encoder_are_unchanged():
    encoder, pixels = load_tiny_encoder("xclip"), torch.from_numpy(make_clip())[None]
    before = torch.get_rng_state(), np.random.get_state()[1:3], encoder(pixels)
    tva.attack(make_clip(), encoder, transforms={"di": {}, "bsr": {}, "ftm": {"probability": 1}})
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.equal(encoder(pixels), before[2])


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (make_clip() / 255, "raw uint8"),
        (torch.zeros(8, 32, 32, 3), "raw uint8"),
        (make_clip().transpose(0, 3, 1, 2), "channels last"),
        (make_clip()[0], r"image\[None\]"),
        (make_clip()[None], "one clip"),
        (make_clip()[:0], "one clip"),
        ("video.mp4", "not str"),
    ],
)
def test_invalid_frames_are_rejected(frames, message):
    with pytest.raises(TvaError, match=message):
        tva.attack(frames, load_tiny_encoder("xclip"))


def test_a_gradient_attack_needs_an_encoder():
    with pytest.raises(TvaError, match="needs an encoder"):
        tva.attack(make_clip(), None)


@given(epsilon=st.integers(1, 127), seed=st.integers(0, 99))
def test_stored_perturbation_round_trips(tmp_path_factory, epsilon, seed):
    path, clean = tmp_path_factory.mktemp("stored") / "clip.npz", make_clip(2, seed=seed)
    adversarial = tva.attack(clean, None, "noise", epsilon=epsilon, seed=seed)
    write_perturbation(path, clean, adversarial, 127, psnr=30.5)
    np.testing.assert_array_equal(read_perturbed_frames(path, clean), adversarial)
    assert read_perturbation_metrics(path) == {"psnr": 30.5, "max_linf": epsilon}
    assert path.stat().st_size < clean.size


@pytest.mark.parametrize(("before", "after"), [(100, 109), (109, 100), (0, 255), (255, 0)])
def test_perturbation_exceeding_epsilon_is_not_stored(tmp_path, before, after):
    clean, adversarial = make_clip(), make_clip()
    clean[-1, -1, -1, -1], adversarial[-1, -1, -1, -1] = before, after
    with pytest.raises(TvaError, match=f"moved by {abs(after - before)} levels"):
        write_perturbation(tmp_path / "clip.npz", clean, adversarial, 8)
    assert not list(tmp_path.iterdir())


def test_mismatched_clips_are_rejected(tmp_path):
    with pytest.raises(TvaError, match="uint8"):
        write_perturbation(tmp_path / "clip.npz", make_clip(), make_clip() + 0.4, 8)
    write_perturbation(tmp_path / "clip.npz", make_clip(), make_clip(), 8)
    with pytest.raises(TvaError, match="made for a clip of shape"):
        read_perturbed_frames(tmp_path / "clip.npz", make_clip(1))
