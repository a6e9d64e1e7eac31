import numpy as np
import pytest
from attack_parts import compute_rolled_error, load_tiny_encoder, make_clip

import tva
from tva.attacks.losses import l1, tc
from tva.errors import TvaError


def run_attack(**settings):
    return tva.attack(make_clip(frames=2), load_tiny_encoder("dinov2"), steps=2, **settings)


def test_callable_equals_its_import_path():
    expected = run_attack(losses={"attack_parts:compute_rolled_error": 1})
    np.testing.assert_array_equal(run_attack(loss=compute_rolled_error), expected)
    assert (run_attack() != expected).any()


def test_two_lambdas_keep_their_weights_beside_a_name():
    losses = {lambda *arguments: l1.loss(*arguments): 2, lambda *arguments: tc.loss(*arguments): -3, "bicon": 1}
    np.testing.assert_array_equal(run_attack(losses=losses), run_attack(losses={"l1": 2, "tc": -3, "bicon": 1}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda adversarial, clean: adversarial}, r"must take \(adversarial, clean, attack, step\)"),
        ({"loss": lambda adversarial, *_: adversarial.sum()}, "<lambda>.*one value per clip"),
        ({"loss": l1.loss, "losses": {"l1": 1}}, "either `loss` or `losses`"),
        ({"loss": 3}, "a name or a callable; got 3"),
    ],
)
def test_invalid_loss_is_rejected(settings, message):
    with pytest.raises(TvaError, match=message):
        run_attack(**settings)
