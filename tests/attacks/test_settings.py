import grimp
import numpy as np
import pytest
from attack_parts import load_tiny_encoder, make_clip, run_attack

import tva
from tva.study.attack import Attack
from tva.study.presets import PRESETS, resolve_preset


def test_overrides_take_precedence_over_the_preset_and_the_preset_over_the_defaults():
    attack = resolve_preset("tva-released-tad", {"momentum": 0.5}, {"step_size": 1, "steps": 20, "momentum": 0.1})
    assert (attack.steps, attack.step_size, attack.momentum) == (20, 4, 0.5)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("mifgsm", {}, "did you mean 'mi-fgsm'"),
        ("tva", {"epsilon": 0.031}, "8-bit levels.*did you mean 8"),
        ("tva", {"step_size": 2 / 255}, "8-bit levels.*did you mean 2"),
        ("tva", {"epsilon": 7.5}, "epsilon"),
        ("tva", {"step": 3}, "did you mean 'steps'"),
        ("tva", {"losses": {"bi-con": 1}}, "did you mean 'bicon'"),
        ("tva", {"losses": {"l1": 0}}, "every weight is zero"),
        ("tva", {"transforms": {"dim": {}}}, "did you mean 'di'"),
        ("tva", {"transforms": ["di"]}, "give each name its settings"),
        ("tva", {"transforms": {"ti": {"kernel": 4}}}, "odd"),
        ("tva", {"transforms": {"di": {"copies": 4}}}, "unknown key 'copies'"),
        ("tva", {"temperature": [0.1, 0]}, "greater than 0"),
        ("tva", {"axes": "released"}, "tokens: all"),
        ("tva", {"block": 3}, "has 2 blocks"),
        ("tva", {"seed": -1}, "seed"),
    ],
)
def test_invalid_settings_are_rejected(method, settings, message):
    with pytest.raises(tva.errors.TvaError, match=message):
        tva.attack(make_clip(), load_tiny_encoder("dinov2"), method, **settings)


@pytest.mark.parametrize(
    ("method", "one", "other"),
    [
        ("mi-fgsm", {}, {"temperature": 0.5, "contrast": "video", "segments": 3}),
        ("mi-fgsm", {}, {"losses": {"tc": 0, "l1": 1}}),
        ("noise", {}, {"steps": 9, "step_size": 1, "transforms": {"di": {}}, "window": 4}),
        ("tva", {}, {"temperature": [0.01, 0.01], "segments": 3}),
        ("tva", {"step_size": 16}, {"step_size": 255}),
        ("tva", {"steps": 1}, {"steps": 1, "momentum": 0, "temperature": [0.01, 0.5]}),
    ],
)
def test_settings_without_effect_have_the_same_canonical_form(method, one, other):
    assert (
        resolve_preset(method, one).get_canonical_form().model_dump_json()
        == resolve_preset(method, other).get_canonical_form().model_dump_json()
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 4},
        {"step_size": 1},
        {"steps": 2},
        {"momentum": 0.3},
        {"losses": {"l1": 1, "bicon": 1, "tc": -1}},
        {"contrast": "clean-to-adv"},
        {"contrast": "video"},
        {"temperature": [0.01, 0.5]},
        {"block": 1},
        {"tokens": "all"},
        {"axes": "released-tad"},
        {"window": 4},
    ],
    ids=str,
)
def test_effective_settings_change_the_result(settings):
    encoder = load_tiny_encoder("xclip")
    assert not np.array_equal(
        run_attack([make_clip()], encoder, "tva"), run_attack([make_clip()], encoder, "tva", **settings)
    )


@pytest.mark.parametrize("method", PRESETS)
def test_settings_round_trip_through_json(method):
    attack = resolve_preset(method, {"temperature": [0.1, 0.005]})
    assert Attack.model_validate_json(attack.model_dump_json()) == attack


def test_an_attack_names_only_the_modules_that_it_loads():
    assert resolve_preset("noise", {"transforms": {"di": {}}}).get_modules() == []
    assert resolve_preset("i-fgsm", {"losses": {"l1": 1, "bicon": 0}}).get_modules() == ["tva.attacks.losses.l1"]
    assert resolve_preset("bsr", {"losses": {"custom:loss": 1}}).get_modules() == [
        "custom",
        "tva.attacks.transforms.bsr",
    ]


def test_attacks_do_not_import_the_dataset_config():
    """Part of the threat model; the import-linter contract covers `tva.victims` and `tva.datasets`."""
    graph = grimp.build_graph("tva", cache_dir=None)
    imported = graph.find_upstream_modules("tva.attacks", as_package=True)
    assert "tva.storage.files" in imported
    assert not [name for name in imported if name.startswith("tva.study.dataset")]
