"""The backbone, the windows and the post-processing against OpenTAD's outputs."""

import json

import numpy as np
import opentad_reference as reference
import pytest
import torch

from tva.encoders.families.videomae import convert_opentad_state
from tva.victims.detection.adapters import Adapters
from tva.victims.detection.checkpoint import conform_state_dict, convert_opentad_key
from tva.victims.detection.layers import interpolate_to_frames
from tva.victims.detection.selection import apply_soft_nms, select_candidates
from tva.victims.detection.windows import Timeline, list_window_starts, select_visible_actions

pytestmark = pytest.mark.opentad


@pytest.mark.parametrize("name", ["small", "native", "base"])
@torch.no_grad()
def test_videomae_plain_and_with_adapters(shared, name):
    spec, arrays = reference.read_reference(shared, "videomae")
    case, seed = spec["cases"][name], spec["seed"]
    state = reference.generate_weights(seed, spec["state_dict"]["adapter.base" if name == "base" else "adapter.small"])
    encoder = reference.build_videomae(case)
    plain = {key.removeprefix(reference.BACKBONE): value for key, value in state.items() if "adapter" not in key}
    encoder.model.load_state_dict(convert_opentad_state(plain))
    adapters = Adapters.from_encoder(encoder)
    adapter_state = {
        convert_opentad_key(key).removeprefix("adapters."): value for key, value in state.items() if "adapter" in key
    }
    adapters.load_state_dict(conform_state_dict(adapter_state, adapters.state_dict(), name, "the adapters"))
    size = case["frames"], case["height"], case["width"]
    pixels = torch.from_numpy(
        np.stack([reference.generate_frames(seed, f"{name}{i}", *size) for i in range(case["batch"])])
    )

    tokens = {"plain": encoder(pixels)}
    adapters[-1].register_forward_hook(lambda module, inputs, output: tokens.update(adapter=output))
    features = {
        "plain": interpolate_to_frames(encoder.pool(tokens["plain"]), size[0]),
        "adapter": adapters(encoder, pixels),
    }

    for kind in ("plain", "adapter"):
        expected = arrays[f"{kind}.{name}.features"]
        np.testing.assert_allclose(features[kind].mT, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
        if name == "small":
            expected = np.moveaxis(arrays[f"{kind}.small.tokens"], 1, -1).reshape(tokens[kind].shape)
            np.testing.assert_allclose(tokens[kind], expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.fixture(scope="module")
def window_cases(shared):
    return json.loads((shared / "reference" / "opentad" / "windows.json").read_text())["cases"]


def list_windows(case):
    frames, size = np.arange(0, case["frames"], 4), case["window_size"]
    windows = [frames[start : start + size] for start in list_window_starts(len(frames), size)]
    return [{"start_frame": window[0], "valid": len(window), "last_frame": window[-1]} for window in windows]


def test_sliding_windows(window_cases):
    for case in window_cases:
        assert list_windows(case) == case["all"]


def test_ground_truth_of_a_window(window_cases):
    window_count = 0
    for case in window_cases:
        actions = np.array(case["annotations"], dtype=float)
        seconds = actions[:, :2]
        frames = seconds / case["duration"] * case["frames"] if case["dataset"] == "thumos" else 30 * seconds
        actions[:, :2] = frames.astype(int) / 4
        for window in case["with_ground_truth"]:
            actual = select_visible_actions(actions, window["start_frame"] // 4, window["last_frame"] // 4, 0.75 + 1e-9)
            np.testing.assert_allclose(actual, window["ground_truth"])
            window_count += 1
    assert window_count


@pytest.mark.parametrize("name", ["thumos", "adatad", "charades", "cap", "agnostic", "ties", "edge", "empty"])
def test_soft_nms(shared, name):
    spec, arrays = reference.read_reference(shared, "nms")
    params = spec["cases"][name]["params"]
    inputs, expected = (
        np.column_stack([arrays[f"{name}.{prefix}{column}"] for column in ("segments", "scores", "labels")])
        for prefix in ("", "out_")
    )
    if not params["multiclass"]:
        inputs[:, 3] = expected[:, 3] = 0

    actual = apply_soft_nms(inputs, sigma=params["sigma"], min_score=params["min_score"], limit=params["max_seg_num"])

    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], rtol=0, atol=1e-6)
    is_close = (np.abs(actual[:, None] - expected) <= [1e-4, 1e-4, 1e-6, 0]).all(2)
    assert is_close.any(0).all() and is_close.any(1).all()


def test_selection_of_candidates(shared):
    spec, arrays = reference.read_reference(shared, "nms")
    case, expected = spec["select"], arrays["select.candidates"]
    times = np.arange(0, case["duration"], case["frame_stride"] / case["fps"])
    scores, segments = torch.from_numpy(arrays["select.scores"]), torch.from_numpy(arrays["select.segments"])

    actual = select_candidates(
        scores, segments[:, None], case["start_frame"] // case["frame_stride"], Timeline(times, case["duration"])
    )

    assert len(actual) == len(expected)
    assert reference.compute_match_fraction(actual, expected) >= 0.99
