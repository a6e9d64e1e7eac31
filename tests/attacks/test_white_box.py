"""A vulnerable model is broken or fails a self-check, and a provably robust one passes every check."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tva.attacks.white_box import attack_white_box
from tva.errors import TvaError
from tva.metrics.self_checks import evaluate_white_box_checks
from tva.victims.margin import build_margin_function

EPSILON, SHAPE = 8, (2, 32, 32, 3)
GENERATOR = torch.Generator().manual_seed(0)
PATTERN = torch.randn(SHAPE[1:], generator=GENERATOR).sign()
SIDE_PATTERN = torch.randn(SHAPE[1:], generator=GENERATOR).sign()
HIDDEN_WEIGHTS = torch.randn(PATTERN.numel(), 32, generator=GENERATOR) / PATTERN.numel() ** 0.5


def classify_linear(pixels, pattern=PATTERN):
    """The score is the pattern's amplitude in units of 1/255, so an attack changes it by at most `epsilon`."""
    score = ((pixels - 128) * pattern).mean((1, 2, 3, 4))
    return torch.stack([-score, score], dim=1)


def classify_side(pixels):
    return 0.1 * classify_linear(pixels, SIDE_PATTERN)


def classify_nonlinear(pixels):
    hidden = functional.relu((pixels.mean(1) - 128).flatten(1) @ HIDDEN_WEIGHTS / 64)
    score = torch.tanh(classify_linear(pixels)[:, 1] / 40) + 0.02 * (hidden[:, :16] - hidden[:, 16:]).mean(1)
    return torch.stack([-score, score, 0.5 * score - 0.1], dim=1)


def classify_with_numpy(pixels):
    return classify_linear(torch.from_numpy(pixels.numpy().clip(0, 255)))


DIFFERENTIABLE_MODELS = {
    "linear": classify_linear,
    "side branch": lambda pixels: classify_linear(pixels) + classify_side(pixels),
    "logits x1000": lambda pixels: 1000 * classify_linear(pixels),
    "logits /1000": lambda pixels: classify_linear(pixels) / 1000,
    "softmax": lambda pixels: (10 * classify_linear(pixels)).softmax(1),
    "sigmoid": lambda pixels: (10 * classify_linear(pixels)).sigmoid(),
    "in place": lambda pixels: classify_linear(pixels.add_(1)),
    "frame difference": lambda pixels: classify_linear(pixels + pixels[:, 1:] - pixels[:, :1]),
}
MASKED_MODELS = {
    "rounding": lambda pixels: classify_linear(pixels.round()),
    "no_grad": torch.no_grad()(classify_linear),
    "inference_mode": torch.inference_mode()(classify_linear),
    "numpy": classify_with_numpy,
    "uint8": lambda pixels: classify_linear(pixels.byte().float()),
    "saturated softmax": lambda pixels: (1000 * classify_linear(pixels)).softmax(1),
    "NaN gradient": lambda pixels: classify_linear(pixels + (0 * pixels).sqrt()),
    "reversed gradient": lambda pixels: classify_linear(2 * pixels.detach() - pixels),
    "detach": lambda pixels: classify_linear(pixels.detach()) + classify_side(pixels),
    "detach, sparse side": lambda pixels: classify_linear(pixels.detach()) + 0.05 * (pixels[:, 0, 0, 0, :2] - 128),
    "quantised main branch": lambda pixels: classify_linear((pixels / 4).round() * 4) + classify_side(pixels),
    "random branch": lambda pixels: classify_linear(pixels) + 20 * torch.randn(len(pixels), 2),
    "constant": lambda pixels: classify_linear(pixels) + torch.tensor([1000.0, 0.0]),
}
ROBUST_MODELS = {
    "linear": classify_linear,
    "logits /1000": DIFFERENTIABLE_MODELS["logits /1000"],
    "softmax": lambda pixels: (classify_linear(pixels) / 4).softmax(1),
    "nonlinear": classify_nonlinear,
    "bfloat16": lambda pixels: classify_nonlinear(pixels).bfloat16().float(),
}


def run_attack(classify, amplitude, video_count=2):
    """Return whether each prediction changed, the names of the failed checks, and the measurements."""
    changed, rows = [], []
    for index in range(video_count):
        noise = np.random.default_rng(index).integers(-1, 2, SHAPE)
        clip = (128 + noise + (-1) ** index * amplitude * PATTERN.numpy()).astype(np.uint8)
        compute_margin = build_margin_function(classify, clip, None, multi_label=False)
        adversarial, measurements = attack_white_box(clip, compute_margin, EPSILON, index, "cpu")
        assert adversarial.dtype == np.uint8
        assert np.abs(adversarial.astype(int) - clip).max() <= EPSILON
        predictions = classify(torch.from_numpy(np.stack([clip, adversarial])).float()).argmax(1)
        changed.append(bool(predictions[0] != predictions[1]))
        rows.append(measurements)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return changed, [check.name for check in evaluate_white_box_checks(columns) if not check.passed], columns


@pytest.mark.parametrize("name", DIFFERENTIABLE_MODELS)
def test_vulnerable_model_is_broken_in_two_passes(name):
    changed, failed_checks, measurements = run_attack(DIFFERENTIABLE_MODELS[name], amplitude=3)
    assert all(changed)
    assert not failed_checks
    assert (measurements["passes"], measurements["queries"]) == ([2, 2], [1, 1])


@pytest.mark.parametrize("name", MASKED_MODELS)
def test_masked_model_is_broken_or_fails_a_check(name):
    torch.manual_seed(0)
    changed, failed_checks, _ = run_attack(MASKED_MODELS[name], amplitude=7)
    assert all(changed) or failed_checks


@pytest.mark.parametrize("name", ROBUST_MODELS)
def test_robust_model_passes_every_check(name):
    changed, failed_checks, measurements = run_attack(ROBUST_MODELS[name], amplitude=20)
    assert not any(changed)
    assert not failed_checks
    assert min(measurements["passes"]) > 100


def test_finite_differences_detect_a_detached_branch_beside_a_strong_differentiable_one():
    def classify(pixels):
        return 0.6 * classify_linear(pixels.detach()) + 0.4 * classify_linear(pixels, SIDE_PATTERN)

    changed, failed_checks, _ = run_attack(classify, amplitude=9)
    assert not any(changed)
    assert "gradients match the outputs" in failed_checks


def test_targeted_runs_reach_a_class_that_is_not_the_runner_up():
    def classify(pixels):
        side_score = classify_linear(pixels, SIDE_PATTERN)[:, 1]
        return torch.stack([0 * side_score, -1 - 0.01 * side_score, side_score - 5], dim=1)

    assert run_attack(classify, amplitude=0)[:2] == ([True, True], [])


def test_result_depends_on_the_seed_and_not_on_the_grad_mode():
    clip = np.full(SHAPE, 128, np.uint8)
    compute_margin = build_margin_function(MASKED_MODELS["rounding"], clip, None, multi_label=False)
    expected, other = (attack_white_box(clip, compute_margin, EPSILON, seed, "cpu")[0] for seed in (0, 1))
    with torch.inference_mode():
        np.testing.assert_array_equal(attack_white_box(clip, compute_margin, EPSILON, 0, "cpu")[0], expected)
    assert (other != expected).any()


def test_forward_error_is_raised():
    with pytest.raises(RuntimeError, match="size"):
        attack_white_box(np.zeros((2, 8, 8, 3), np.uint8), classify_linear, EPSILON, 0, "cpu")


def test_fractional_epsilon_is_rejected():
    with pytest.raises(TvaError, match="units of 1/255"):
        attack_white_box(np.zeros(SHAPE, np.uint8), classify_linear, 0.03, 0, "cpu")
