import pytest
from project import build_small_study

from tva.errors import TvaError
from tva.study.config import parse_study


def resolve_sweep(**settings):
    config = build_small_study() | {"attack": {"steps": 4, "step_size": 2}}
    config["experiments"]["main"] |= {"attacks": ["tva", "strong"]} | settings
    study = parse_study(config)
    experiment = study.experiments["main"]
    return {
        name: study.resolve_attack(experiment, "clips", name).get_canonical_form()
        for name in experiment.condition_names
    }


def test_step_size_scales_with_epsilon_and_the_default_point_equals_the_unswept_attack():
    attacks = resolve_sweep(budgets=[16, 1, 8])
    assert [(attack.epsilon, attack.step_size) for name, attack in attacks.items() if name.startswith("tva")] == [
        (1, 0.25),
        (8, 2),
        (16, 4),
    ]
    assert attacks["strong@epsilon=16"].step_size == 32
    assert attacks["noise@epsilon=1"].epsilon == 1
    assert all(attacks[f"{name}@epsilon=8"] == default for name, default in resolve_sweep().items())


def test_step_size_is_inverse_to_the_step_count_and_at_least_one():
    attacks = resolve_sweep(steps=[1, 4, 20])
    assert [attacks[f"tva@steps={count}"].step_size for count in (1, 4, 20)] == [8, 2, 1]
    assert attacks["strong@steps=20"].step_size == 16
    assert "noise" in attacks


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budgets": [200]}, "at most 127"),
        ({"budgets": [1], "steps": [1]}, "an experiment of their own"),
        ({"budgets": [1], "defences": ["jpeg"]}, "without `budgets`"),
        ({"figure": {"kind": "curves"}}, "needs `budgets` or `steps`"),
    ],
)
def test_invalid_sweep_is_rejected(settings, message):
    with pytest.raises(TvaError, match=message):
        resolve_sweep(**settings)
