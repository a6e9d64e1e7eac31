import json

import pytest
import yaml
from project import ROOT, build_small_study

from tva.errors import TvaError
from tva.study.config import Study, parse_study


def build_config_with(path, value):
    config = section = build_small_study()
    *parents, key = path.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
    section[key] = value
    return config


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_valid(path):
    assert parse_study(yaml.safe_load(path.read_text())).experiments


def test_the_schema_file_is_current():
    """After changing a setting, regenerate it with the command in docs/configuration.md."""
    assert json.loads((ROOT / "config/schema.json").read_text()) == Study.model_json_schema()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("shard_sise", 3, "unknown key 'shard_sise': did you mean 'shard_size'"),
        ("shard_size", 0, "shard_size: Input should be greater than or equal to 1, not 0"),
        ("study", "../up", "study: String should match"),
        ("attack.epsilon", 0.031, "attack: epsilon: .*8-bit levels.* did you mean 8"),
        ("attack.step", 1, "attack: unknown key 'step': did you mean 'steps'"),
        ("attacks.custom", {"preset": "tav"}, "attacks.custom: .*did you mean 'tva'"),
        ("attacks.custom", {"preset": "tva", "losses": {"bicom": 1}}, "attacks.custom: .*did you mean 'bicon'"),
        ("attacks.noise", {"preset": "tva"}, "attacks.noise: that name stands for"),
        ("dataset_attack.clip", {}, "dataset_attack: .*did you mean 'clips'"),
        ("datasets.clips.sampels", 3, "datasets.clips.*did you mean 'samples'"),
        ("victims.clips.head.kind", "lineal", "did you mean 'linear'"),
        ("victims.clips.head.kind", "tridet", "victims.clips.head: 'tridet' cannot do classification"),
        ("victims.clips.head.backbone", "tinny", "victims.clips.head.backbone: .*did you mean 'tiny'"),
        ("victims.clips.average", {"kind": "linear", "backbone": "tiny"}, "mean over victims"),
        ("experiments.main.attacks", ["mi-fgms"], "experiments.main.attacks: .*did you mean 'mi-fgsm'"),
        ("experiments.main.attacks", ["tva", "tva"], "listed twice"),
        ("experiments.main.baseline", "sim", "experiments.main.baseline: unknown name 'sim'"),
        ("experiments.main.figure.kind", "gradients", "needs `gradient_videos`"),
        ("experiments.main.defences", ["h265"], "experiments.main.defences: .*did you mean 'h264'"),
        ("defences.custom", ["jiter"], "unknown defence 'jiter': did you mean 'jitter'"),
        ("defences.drift", "jpeg", "results use that name"),
        ("experiments.main.detect.detectors", ["fusion"], "name the others in `ensemble`"),
        ("experiments.main.detect.ensemble", ["tinny"], "experiments.main.detect: .*did you mean 'tiny'"),
        ("experiments.main.detect.fit_on", ["pdg"], "detect.fit_on: unknown name 'pdg'"),
        ("experiments.main.figure.kind", "roc", "needs `detect`"),
        ("encoders.tiny.family", "arcfase", "did you mean 'arcface'"),
        ("experiments.train", build_small_study()["experiments"]["main"], "has a rule of that name"),
    ],
)
def test_invalid_setting_is_reported_with_a_suggestion(path, value, message):
    with pytest.raises(TvaError, match=message):
        parse_study(build_config_with(path, value))


def test_attack_settings_are_overridden_from_general_to_specific():
    config = build_small_study() | {
        "attack": {"epsilon": 4, "steps": 9, "step_size": 1, "window": 8},
        "dataset_attack": {"clips": {"steps": 7, "window": 16}},
        "attacks": {"custom": {"preset": "tva-released-tad", "epsilon": 6}},
    }
    config["experiments"]["main"] |= {"attacks": ["custom"], "attack": {"window": 32}}
    study = parse_study(config)
    attack = study.resolve_attack(study.experiments["main"], "clips", "custom")
    assert (attack.epsilon, attack.steps, attack.step_size, attack.window) == (6, 7, 4, 32)


def test_api_key_pasted_into_key_env_is_not_shown():
    victim = {"kind": "endpoint", "url": "https://example.org/v1", "model": "m", "key_env": "sk-secret"}
    with pytest.raises(TvaError, match="key_env") as error:
        parse_study(build_config_with("victims.clips.head", victim))
    assert "sk-secret" not in str(error.value)
