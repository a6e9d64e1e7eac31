"""The four detectors against OpenTAD's outputs. Every weight is loaded from a checkpoint file."""

import copy

import numpy as np
import opentad_reference as reference
import pytest
import torch

from tva import plugins
from tva.datasets.manifest import Sample
from tva.encoders.families.videomae import convert_opentad_state
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.base import Example
from tva.victims.detection.checkpoint import convert_opentad_key
from tva.victims.detection.layers import interpolate_to_frames
from tva.victims.detection.losses import compute_detection_losses
from tva.victims.detection.selection import select_candidates
from tva.victims.detection.victim import Batch
from tva.victims.detection.windows import Timeline, stack_windows

pytestmark = pytest.mark.opentad

NAMES = ["actionformer", "tridet", "dyfadet", "adatad", "adatad_charades"]
CHARADES = {"window": 512, "levels": 8, "positions": True, "nms_sigma": 0.3, "max_detections": 1000}


class Case:
    def __init__(self, shared, name, directory):
        self.spec, self.arrays = reference.read_reference(shared, name)
        self.name, self.directory, self.seed = name, directory, self.spec["seed"]
        self.parameters, self.windows = self.spec["hyper_parameters"], self.spec["windows"]
        self.settings = ActionDetectorConfig(
            kind=name.split("_")[0], backbone="videomae", **CHARADES if "_" in name else {}
        )

        # The full-size detector runs on features, so it needs neither the backbone nor AdaTAD's adapters.
        shapes = {key: shape for key, shape in self.spec["state_dict_full_size"].items() if "backbone" not in key}
        self.victim = self.build_victim(768, reference.build_videomae(self.spec["e2e_overrides"] | {"depth": 0}))
        self.victim.load_checkpoint(self.save_checkpoint(shapes))

    def build_victim(self, width, encoder):
        classes = self.parameters["detector"]["rpn_head"]["num_classes"]
        build = plugins.load_plugin("tva.victims.kinds", self.settings.kind)
        return build(self.settings, classes, width, None if self.settings.frozen else encoder)

    def save_checkpoint(self, shapes):
        return reference.save_checkpoint(
            self.directory / "checkpoint.pth", reference.generate_weights(self.seed, shapes)
        )

    def build_end_to_end(self):
        encoder, shapes = reference.build_videomae(self.spec["e2e_overrides"]), self.spec["state_dict_e2e"]
        if self.settings.frozen:
            state = reference.generate_weights(self.seed, shapes).items()
            backbone = {key.removeprefix(reference.BACKBONE): value for key, value in state if "backbone" in key}
            encoder.model.load_state_dict(convert_opentad_state(backbone))
        victim = self.build_victim(encoder.width, encoder)
        victim.load_checkpoint(self.save_checkpoint(shapes), lambda: encoder)
        return victim, encoder

    def get_features(self, windows):
        steps = torch.arange(self.settings.window)
        features = torch.stack([reference.generate_features(self.seed, window, len(steps)) for window in windows])
        return features, torch.stack([steps < self.windows[window]["valid"] for window in windows])

    def get_frames(self, window):
        size = [self.spec["e2e_overrides"][key] for key in ("frames", "height", "width")]
        return reference.generate_frames(self.seed, window, *size)[: self.windows[window]["valid"]]

    def stack_frames(self, windows):
        return map(
            torch.from_numpy, stack_windows([self.get_frames(window) for window in windows], self.settings.window)
        )

    def get_times(self, video):
        video = self.spec["videos"][video]
        return np.arange(0, video["frames"], self.parameters["frame_stride"]) / video["fps"], video["duration"]

    def get_actions(self):
        return [torch.tensor(self.spec["ground_truth"][window]) for window in ("full", "pad")]

    def concatenate_levels(self, name):
        return np.concatenate([self.arrays[f"{name}.{level}"] for level in range(self.settings.levels)])

    def check_outputs(self, points, windows, prefix, logit_tolerance, min_match_fraction):
        rows_by_video = {}
        for window, logits, segments, valid in zip(windows, points.logits, points.segments, points.valid, strict=True):
            logits, segments, window_spec = logits[valid], segments[valid], self.windows[window]
            np.testing.assert_allclose(
                logits, self.concatenate_levels(f"{prefix}{window}.logits"), rtol=0, atol=logit_tolerance
            )
            np.testing.assert_allclose(
                segments.squeeze(1), self.concatenate_levels(f"{prefix}{window}.segments"), rtol=0, atol=5e-3
            )
            start = window_spec["start_frame"] // self.parameters["frame_stride"]
            rows = select_candidates(logits.sigmoid(), segments, start, Timeline(*self.get_times(window_spec["video"])))
            assert reference.compute_match_fraction(rows, self.arrays[f"{prefix}{window}.candidates"]) >= 0.99
            rows_by_video.setdefault(window_spec["video"], []).append(rows)
        for video, rows in rows_by_video.items():
            expected = self.arrays[f"{prefix}{video}.detections"]
            assert reference.compute_match_fraction(self.victim.merge_windows(rows), expected) >= min_match_fraction


@pytest.fixture(scope="module", params=NAMES)
def case(request, shared, tmp_path_factory):
    return Case(shared, request.param, tmp_path_factory.mktemp(request.param))


def check_losses(victim, batch, expected):
    """The reference trains with dropout, stochastic depth, noise and flips off: only the padding is as in training."""
    with torch.no_grad():
        sums = compute_detection_losses(
            victim(batch.inputs, batch.valid), batch.actions, victim.network.head.quality_power
        )
    assert sums.positives == expected["num_pos"]
    divisor = victim.typical_positives if victim.settings.kind == "tridet" else sums.positives
    assert sums.classification / divisor == pytest.approx(expected["eval"]["cls_loss"], rel=1e-4)
    assert sums.regression / sums.positives == pytest.approx(expected["eval"]["reg_loss"], rel=1e-4)

    victim.network.training = True
    victim.network.settings = victim.settings.model_copy(update={"input_dropout": 0, "input_noise": 0})
    cost = victim.compute_loss(batch)
    cost.backward()
    assert cost.item() == pytest.approx(expected["train"]["cost"], rel=1e-4)
    assert victim.typical_positives == pytest.approx(expected["train"]["loss_normalizer_after"])
    norms = {name: weight.grad.norm().item() for name, weight in victim.named_parameters() if weight.grad is not None}
    expected_norms = {
        convert_opentad_key(key): norm for key, norm in expected["train_grad_norm"].items() if norm > 1e-6
    }
    assert {name: norms[name] for name in expected_norms} == pytest.approx(expected_norms, rel=1e-2)
    assert all(norms[name] < 1e-5 for name in norms.keys() - expected_norms.keys())


def test_default_settings_equal_opentad(case):
    settings, expected = case.settings, case.parameters
    trunk, nms = expected["detector"]["projection"], expected["post_processing"]["nms"]
    assert (settings.window, settings.width) == (expected["window_size"], trunk["out_channels"])
    assert (settings.levels, settings.positions) == (trunk["arch"][2] + 1, trunk["use_abs_pe"])
    assert (settings.nms_sigma, settings.min_score) == (nms["sigma"], nms["min_score"])
    assert (settings.max_detections, settings.stochastic_depth) == (nms["max_seg_num"], trunk["path_pdrop"])
    assert settings.input_noise == trunk.get("input_noise", 0)
    assert settings.learning_rate == expected["optimizer"]["lr"]
    assert settings.weight_decay == expected["optimizer"]["weight_decay"]
    assert settings.warmup_epochs == expected["scheduler"]["warmup_epoch"]


@torch.no_grad()
def test_outputs_from_features(case):
    windows = list(case.windows)
    case.check_outputs(case.victim(*case.get_features(windows)), windows, "", 2e-4, 0.98)


def test_detections_from_stored_candidates(case):
    for video in case.spec["videos"]:
        stored = [
            case.arrays[f"{name}.candidates"] for name, window in case.windows.items() if window["video"] == video
        ]
        assert (
            reference.compute_match_fraction(case.victim.merge_windows(stored), case.arrays[f"{video}.detections"])
            >= 0.99
        )


@torch.no_grad()
def test_logits_in_float64(case):
    features, valid = case.get_features(["pad"])
    points = copy.deepcopy(case.victim.network).double()(features.double(), valid)
    np.testing.assert_allclose(points.logits[points.valid][::8], case.arrays["pad.logits64"], rtol=0, atol=1e-9)


def test_losses_and_gradients(case):
    check_losses(
        copy.deepcopy(case.victim), Batch(*case.get_features(["full", "pad"]), case.get_actions()), case.spec["losses"]
    )


@torch.no_grad()
def test_outputs_from_frames(case):
    victim, encoder = case.build_end_to_end()
    windows = [window for window in case.windows if f"e2e.{window}.candidates" in case.arrays]
    inputs, valid = case.stack_frames(windows)
    if case.settings.frozen:
        inputs = interpolate_to_frames(encoder.pool(encoder(inputs)), case.settings.window)
    case.check_outputs(victim(inputs, valid), windows, "e2e.", 1e-3, 0.95)


@pytest.mark.parametrize("case", ["adatad"], indirect=True)
def test_adatad_predicts_and_learns_from_frames(case):
    victim, _ = case.build_end_to_end()
    times, duration = case.get_times("short")
    example = Example(
        Sample(id="short", path="", split="test", duration=duration), times, lambda: case.get_frames("pad")
    )
    assert reference.compute_match_fraction(victim.predict([example])[0], case.arrays["e2e.short.detections"]) >= 0.95
    check_losses(victim, Batch(*case.stack_frames(["full", "pad"]), case.get_actions()), case.spec["e2e_losses"])
