"""Each loss against the paper's equations, in closed form or in plain loops."""

from math import exp, log, sqrt

import pytest
import torch
from attack_parts import load_tiny_encoder
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tva.attacks.losses import bicon, l1, tc
from tva.attacks.objective import Objective
from tva.compute.spans import split_windows
from tva.study.attack import Attack


def compute_loss(module, adversarial, clean, step=0, **settings):
    """Compute the loss of one clip's features [steps, width] or [steps, tokens, width]."""
    features = [torch.as_tensor(z, dtype=torch.float64) for z in (adversarial, clean)]
    features = [z.reshape(1, len(z), -1, z.shape[-1]) for z in features]
    return module.loss(*features, Attack(**settings), step)[0]


def sample_normal(*shape, seed):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_l1_is_a_mean():
    assert compute_loss(l1, [[1, 2], [3, -4]], [[0, 0], [3, 1]]) == pytest.approx((1 + 2 + 0 + 5) / 4)


def test_tc_is_equation_16():
    assert compute_loss(tc, [[2, 0], [0, 3], [5, 5]], [[0, 0]] * 3) == pytest.approx((1 + (1 - sqrt(0.5))) / 2)


def test_one_step_has_no_contrast_and_no_neighbour():
    assert compute_loss(tc, [[1, 2]], [[2, 1]]) == compute_loss(bicon, [[1, 2]], [[2, 1]]) == 0


# Clean steps (1, 0) and (0, 1) have cosines [[0.6, 1], [0.8, 0]] with adversarial ones (3, 4) and (2, 0).
EQUATION_10 = (-log(exp(1.2) / (exp(1.2) + exp(2))) - log(1 / (exp(1.6) + 1))) / 2
EQUATION_11 = (-log(exp(1.2) / (exp(1.2) + exp(1.6))) - log(1 / (exp(2) + 1))) / 2
EQUATION_12 = (EQUATION_10 + EQUATION_11) / 2


@pytest.mark.parametrize(
    ("contrast", "expected"), [("clean-to-adv", EQUATION_10), ("adv-to-clean", EQUATION_11), ("two-way", EQUATION_12)]
)
def test_bicon_is_equations_10_to_12(contrast, expected):
    assert compute_loss(bicon, [[3, 4], [2, 0]], [[1, 0], [0, 7]], contrast=contrast, temperature=0.5) == pytest.approx(
        expected
    )


def test_video_level_contrast_pools_segments():
    adversarial, clean = [[6, 0], [0, 8], [1, 1], [3, -1]], [[1, 1], [1, -1], [2, 1], [-2, 1]]
    assert compute_loss(bicon, adversarial, clean, contrast="video", segments=2, temperature=0.5) == pytest.approx(
        EQUATION_12
    )


def test_temperature_anneals_exponentially():
    features = [[3, 4], [2, 0]], [[1, 0], [0, 7]]
    assert compute_loss(bicon, *features, step=1, steps=3, temperature=(2.5, 0.1)) == pytest.approx(EQUATION_12)
    attack = Attack(steps=3, temperature=(2.5, 0.1))
    assert [attack.get_temperature(step) for step in range(3)] == pytest.approx([2.5, 0.5, 0.1])


class TestTheorem2:
    n, tau = 5, 0.3
    clean, adversarial = (functional.normalize(sample_normal(5, 7, seed=seed), dim=1) for seed in (0, 1))
    logits = clean @ adversarial.T / tau

    def compute_gradient(self, contrast):
        adversarial = self.adversarial.clone().requires_grad_()
        compute_loss(bicon, adversarial, self.clean, contrast=contrast, temperature=self.tau).backward()
        return adversarial.grad

    def project_onto_tangent(self, gradient):
        return gradient - (gradient * self.adversarial).sum(1, keepdim=True) * self.adversarial

    def test_equation_13_is_one_anchors_term_of_the_gradient(self):
        p = self.logits.softmax(1)
        equation = (p.diagonal()[:, None] - 1) * self.clean / (self.n * self.tau)
        other_anchors = (p - p.diagonal().diag()).T @ self.clean / (self.n * self.tau)
        gradient = self.compute_gradient("clean-to-adv")
        torch.testing.assert_close(gradient, self.project_onto_tangent(equation + other_anchors))
        assert not torch.allclose(gradient, self.project_onto_tangent(equation), atol=0.01)

    def test_equation_14_is_the_whole_gradient(self):
        equation = (self.logits.T.softmax(1) @ self.clean - self.clean) / (self.n * self.tau)
        torch.testing.assert_close(self.compute_gradient("adv-to-clean"), self.project_onto_tangent(equation))

    def test_the_two_directions_differ(self):
        assert not torch.allclose(
            self.compute_gradient("clean-to-adv"), self.compute_gradient("adv-to-clean"), atol=0.01
        )


def test_released_bicon_contrasts_runs_of_channels():
    features = sample_normal(2, 3, 6, seed=0), sample_normal(2, 3, 6, seed=1)
    runs = [torch.stack([z[t, :, c : c + 2].mean(0) for t in range(2) for c in (0, 2, 4)]) for z in features]
    assert compute_loss(bicon, *features, axes="released", tokens="all") == pytest.approx(compute_loss(bicon, *runs))


def test_released_tc_pairs_channels_and_ignores_time():
    z = sample_normal(3, 4, 5, seed=0)
    cosines = [functional.cosine_similarity(z[t, :, c], z[t, :, c + 1], dim=0) for t in range(3) for c in range(4)]
    assert compute_loss(tc, z[[2, 0, 1]], z, axes="released", tokens="all") == pytest.approx(1 - sum(cosines) / 12)


def test_released_tad_bicon_contrasts_the_channels_time_series():
    adversarial, clean = sample_normal(4, 4, seed=0), sample_normal(4, 4, seed=1)
    assert compute_loss(bicon, adversarial, clean, axes="released-tad") == pytest.approx(
        compute_loss(bicon, adversarial.T, clean.T)
    )


def test_released_tad_upsamples_features_to_one_step_per_frame():
    z = sample_normal(2, 3, seed=0).float().requires_grad_()
    upsampled = torch.tensor([[1, 0], [0.75, 0.25], [0.25, 0.75], [0, 1]]) @ z
    (1 - functional.cosine_similarity(upsampled[1:], upsampled[:-1])).mean().backward()
    objective = Objective(Attack(losses={"tc": 1}, axes="released-tad"), load_tiny_encoder("videomae"))
    features = z.detach()[None, :, None]
    torch.testing.assert_close(objective.compute_gradient(features, features, 0)[0, :, 0], z.grad)


def test_the_objective_sums_weighted_losses_over_windows():
    adversarial, clean = sample_normal(9, 6, seed=0).requires_grad_(), sample_normal(9, 6, seed=1)
    settings = {"losses": {"l1": 2, "bicon": 0.5, "tc": -1}, "temperature": 0.2, "window": 8}
    for start in (0, 2, 4, 5):
        pair = adversarial[start : start + 4], clean[start : start + 4]
        (
            2 * compute_loss(l1, *pair) + 0.5 * compute_loss(bicon, *pair, **settings) - compute_loss(tc, *pair)
        ).backward()
    objective = Objective(Attack(**settings), load_tiny_encoder("videomae"))
    gradient = objective.compute_gradient(adversarial[None, :, None], clean[None, :, None], 0)
    torch.testing.assert_close(gradient[0, :, 0], adversarial.grad.float())


@given(st.integers(1, 60), st.integers(1, 20))
def test_windows_have_full_length_are_distinct_and_cover_the_clip(steps, length):
    covered = [tuple(range(steps)[window]) for window in split_windows(steps, length)]
    assert {len(window) for window in covered} == {min(steps, length)}
    assert len(set(covered)) == len(covered)
    assert set().union(*covered) == set(range(steps))
