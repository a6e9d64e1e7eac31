"""The named attacks. Jobs get resolved settings and never import this module, so a new preset reruns nothing."""

from typing import Any

from tva.errors import TvaError, suggest_name
from tva.study.attack import Attack
from tva.study.attack_detection import DEFAULT_TEST_TIME_TRANSFORMS

_I_FGSM = {"losses": {"l1": 1}, "momentum": 0}
_MI_FGSM = {"losses": {"l1": 1}, "momentum": 1}
_TVA = {"losses": {"l1": 1, "bicon": 1, "tc": 1}, "momentum": 1}
_DRIFT_AWARE: dict[str, Any] = {"losses": {"mean-shift": 1, "drift": -2}, "momentum": 1, "steps": 20, "step_size": 1}
_STRONG = {
    "losses": {"away": 1},
    "standardise": True,
    "start": "clean",
    "momentum": 1,
    "step_size": 255,
    "transforms": {"fixed-attention": {}},
}

PRESETS: dict[str, dict[str, Any]] = {
    "noise": {"losses": {}, "generator": None},
    "i-fgsm": _I_FGSM,
    "mi-fgsm": _MI_FGSM,
    "di-fgsm": {**_I_FGSM, "transforms": {"di": {}}},
    "ti-fgsm": {**_I_FGSM, "transforms": {"ti": {}}},
    "sim": {**_I_FGSM, "transforms": {"sim": {}}},
    "bsr": {**_MI_FGSM, "transforms": {"bsr": {}}},
    "ftm": {**_MI_FGSM, "transforms": {"ftm": {}}},
    "tva": _TVA,
    "tva-i-fgsm": {**_TVA, "momentum": 0},
    "tva-ftm": {**_TVA, "transforms": {"ftm": {}}},
    "mi-fgsm-eot": {**_MI_FGSM, "transforms": {"eot": {}}},
    "tva-eot": {**_TVA, "transforms": {"eot": {}}},
    "tva-released": {**_TVA, "axes": "released", "tokens": "all", "step_size": 255},
    "tva-released-tad": {**_TVA, "axes": "released-tad", "step_size": 4},
    "x-transfer": {"losses": {}, "generator": {"kind": "x-transfer"}},
    "anyattack": {"losses": {}, "generator": {"kind": "anyattack"}},
    "strong": {**_STRONG, "steps": 5, "depths": [[0.25], [0.5], [0.67, 1]]},
    "strong-fast": {**_STRONG, "steps": 2, "depths": [[0.33], [0.58]]},
    "fgsm": {"losses": {"shift": 1}, "momentum": 0, "steps": 1, "step_size": 255},
    "pgd": {"losses": {"shift": 1}, "momentum": 0, "steps": 10, "step_size": 2},
    "reface": {"losses": {}, "generator": {"kind": "reface"}},
    "patch": {"losses": {"shift": 1}, "momentum": 1, "steps": 20, "step_size": 16, "epsilon": 255, "patch": {}},
    "drift-aware": _DRIFT_AWARE,
    "detector-aware": {
        **_DRIFT_AWARE,
        "losses": {**_DRIFT_AWARE["losses"], "sensitivity": -2},
        "probes": DEFAULT_TEST_TIME_TRANSFORMS,
    },
}


def resolve_preset(preset: str, overrides: dict[str, Any], defaults: dict[str, Any] | None = None) -> Attack:
    """Merge `defaults`, the preset and `overrides`, in increasing precedence. Nested values are not merged."""
    if preset not in PRESETS:
        raise TvaError(f"unknown attack {preset!r}: {suggest_name(preset, PRESETS)}")
    return Attack.model_validate((defaults or {}) | PRESETS[preset] | overrides)
