import numpy as np
import pytest
import torch

from tva.compute.training import train_model


def run_sgd(path, **options):
    """SGD on a constant gradient of 1, so that each step moves the weight by the learning rate."""
    model, trajectory = torch.nn.ParameterList([torch.zeros(())]), []

    def compute_loss(_):
        trajectory.append(model[0].item())
        return model[0].clone()

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    train_model(
        model, optimizer, 3, lambda _: range(2), compute_loss, steps_per_epoch=2, seed=0, resume=path, **options
    )
    return [*trajectory, model[0].item()]


def test_the_learning_rate_warms_up_and_then_follows_a_cosine(tmp_path):
    rates = -np.diff(run_sgd(tmp_path / "resume.pt", warmup_epochs=1))
    assert rates == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)


def test_the_model_ends_as_the_moving_average(tmp_path):
    average, *weights = run_sgd(tmp_path / "plain.pt", warmup_epochs=0)
    for decay, weight in zip([1 / 10, 2 / 11, 3 / 12, 0.3, 0.3, 0.3], weights, strict=True):
        average = decay * average + (1 - decay) * weight
    assert run_sgd(tmp_path / "averaged.pt", warmup_epochs=0, average_decay=0.3)[-1] == pytest.approx(average)
