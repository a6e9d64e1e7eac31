"""Each detector learns, resumes and is stored, on videos whose actions are easy to see."""

import itertools

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from tiny_models import save_tiny_model

from tva import plugins
from tva.datasets.manifest import Sample, Segment
from tva.encoders.loading import load_encoder
from tva.errors import TvaError
from tva.metrics.detection import compute_map_by_threshold, match_detections
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.base import Example
from tva.victims.detection import adapters
from tva.victims.storage import read_victim, write_victim

KINDS = ["actionformer", "tridet", "dyfadet", "adatad"]
SMALL_SETTINGS = {"window": 32, "width": 32, "levels": 3, "batch_size": 4, "learning_rate": 5e-3, "warmup_epochs": 1}
COLOURS = np.array([[220, 30, 30], [30, 220, 30], [128, 128, 128]])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return load_encoder(
        save_tiny_model("xclip", tmp_path_factory.mktemp("xclip")), size=8, device="cpu", precision="float32"
    )


def make_video(seed, encoder, frozen):
    """Red and green actions on grey, at a variable frame rate, in a video shorter or longer than a window."""
    rng = np.random.default_rng(seed)
    frame_count = int(rng.integers(24, 70))
    edges = np.concatenate([[0], rng.uniform(0.1, 0.3, frame_count).cumsum()])
    colours, segments = np.full(frame_count, 2), []
    for offset in range(0, frame_count - 15, 16):
        start, end, label = offset + int(rng.integers(1, 5)), offset + int(rng.integers(9, 15)), int(rng.integers(2))
        colours[start:end] = label
        segments.append(Segment(start=edges[start], end=edges[end], label=label))
    frames = (COLOURS[colours][:, None, None] + rng.integers(-20, 20, (frame_count, 8, 8, 3))).astype(np.uint8)
    inputs = encoder.pool(encoder(torch.from_numpy(frames)[None]))[0].numpy() if frozen else frames
    sample = Sample(id=str(seed), path="", split="train", segments=tuple(segments), duration=edges[-1])
    return Example(sample, edges[:-1], lambda: inputs)


def make_videos(seeds, encoder, kind):
    return [make_video(seed, encoder, kind != "adatad") for seed in seeds]


def build_victim(kind, encoder, **overrides):
    settings = ActionDetectorConfig(kind=kind, backbone="tiny", **SMALL_SETTINGS | overrides)
    return plugins.load_plugin("tva.victims.kinds", kind)(
        settings, 2, encoder.width, None if settings.frozen else encoder
    )


def compute_mean_ap(victim, examples):
    ground_truth = [
        [(segment.start, segment.end, segment.label) for segment in example.sample.segments] for example in examples
    ]
    return compute_map_by_threshold(match_detections(ground_truth, victim.predict(examples), [0.5])).item()


@pytest.mark.parametrize("kind", KINDS)
def test_detector_learns_and_round_trips_through_storage(kind, encoder, tmp_path):
    schedule = {"head_epochs": 20, "epochs": 2} if kind == "adatad" else {"epochs": 20, "test_padding": 1}
    victim, held_out = build_victim(kind, encoder, **schedule), make_videos(range(100, 108), encoder, kind)
    assert compute_mean_ap(victim, held_out) < 0.3

    victim.fit(make_videos(range(16), encoder, kind), tmp_path / "resume.pt")

    assert compute_mean_ap(victim, held_out) > 0.85
    write_victim(victim, tmp_path / "victim.safetensors")
    restored = build_victim(kind, encoder, seed=1, **schedule)
    read_victim(restored, tmp_path / "victim.safetensors")
    for example, detections in zip(held_out, victim.predict(held_out), strict=True):
        np.testing.assert_array_equal(restored.predict([example])[0], detections)
        assert detections[:, 0].min() >= 0 and detections[:, 1].max() <= round(example.sample.duration, 2)


class TrainingInterrupted(Exception):
    pass


def interrupt_at_step(victim, step):
    steps = itertools.count()

    def raise_at_step(*_):
        if next(steps) == step:
            raise TrainingInterrupted

    victim.register_forward_pre_hook(raise_at_step)
    return victim


@pytest.mark.parametrize(("kind", "step"), [*((kind, 3) for kind in KINDS), ("adatad", 7)])
def test_interrupted_training_resumes_to_the_same_weights(kind, step, encoder, tmp_path):
    # An epoch has two steps, so AdaTAD is interrupted once in each stage.
    schedule = {"epochs": 3} | ({"head_epochs": 2} if kind == "adatad" else {})
    examples, original = make_videos(range(6), encoder, kind), build_victim(kind, encoder, **schedule)
    metrics = original.fit(examples, tmp_path / "uninterrupted.pt")
    with pytest.raises(TrainingInterrupted):
        interrupt_at_step(build_victim(kind, encoder, **schedule), step).fit(examples, tmp_path / "resume.pt")

    # Restarting from scratch would reach this step.
    resumed = interrupt_at_step(build_victim(kind, encoder, **schedule), 2 * sum(schedule.values()) - 2)

    assert resumed.fit(examples, tmp_path / "resume.pt") == metrics
    torch.testing.assert_close(resumed.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["xclip", "dinov2", "siglip", "videomae"])
def test_adatad_trains_its_adapters_and_not_the_backbone(family, precision, tmp_path):
    encoder = load_encoder(save_tiny_model(family, tmp_path), size=8, device="cpu", precision=precision)
    victim = build_victim("adatad", encoder, epochs=2, window=20)
    before = {key: value.clone() for key, value in victim.state_dict().items()}

    victim.fit(make_videos(range(2), encoder, "adatad"), tmp_path / "resume.pt")

    changed = {key for key, value in victim.state_dict().items() if not value.equal(before[key])}
    assert changed >= {key for key in before if key.startswith("adapters.") and key.endswith("weight")}
    assert not any(key.startswith("encoder.") for key in changed)
    assert {weight.dtype for weight in victim.parameters() if weight.requires_grad} == {torch.float32}


def test_gradient_checkpointing_saves_fewer_activations_and_gives_the_same_gradients(encoder, monkeypatch):
    torch.manual_seed(0)
    stack, pixels = adapters.Adapters.from_encoder(encoder), torch.randint(256, (2, 24, 8, 8, 3), dtype=torch.uint8)
    for adapter in stack:
        torch.nn.init.normal_(adapter.up.weight)

    def compute_gradients():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
            loss = stack(encoder, pixels).sin().mean()
        return torch.autograd.grad(loss, list(stack.parameters())), sum(saved)

    gradients, saved = compute_gradients()
    monkeypatch.setattr(adapters, "MAX_RETAINED_BYTES", 0)
    monkeypatch.setattr(adapters, "get_frames_per_pass", lambda *_: encoder.clip_frames)
    recomputed, saved_with_checkpointing = compute_gradients()

    torch.testing.assert_close(recomputed, gradients)
    assert saved_with_checkpointing < saved / 2


def test_embeddings_of_two_frames_per_step_are_interpolated(encoder):
    sample, ramp = Sample(id="odd", path="", split="test"), np.array([[0.5], [2.5], [4.5]], np.float32)
    features = build_victim("tridet", encoder).load_inputs(Example(sample, np.arange(5), lambda: ramp))
    np.testing.assert_allclose(features[:, 0], [0.5, 1, 2, 3, 4])


@pytest.mark.parametrize("kind", KINDS)
def test_single_frame_video_has_detections_within_its_duration(kind, encoder):
    original = make_videos([0], encoder, kind)[0]
    example = Example(original.sample.model_copy(update={"duration": 0.5}), np.zeros(1), lambda: original.load()[:1])
    (detections,) = build_victim(kind, encoder).predict([example])
    assert len(detections) and detections[:, :2].min() >= 0 and detections[:, :2].max() <= 0.5


def test_training_needs_an_action(encoder, tmp_path):
    original = make_videos([0], encoder, "tridet")[0]
    empty = Example(original.sample.model_copy(update={"segments": ()}), original.times, original.load)
    build_victim("tridet", encoder, epochs=1, batch_size=1).fit([original, empty], tmp_path / "mixed.pt")
    with pytest.raises(TvaError, match="none of the 1 training videos has an action"):
        build_victim("tridet", encoder).fit([empty], tmp_path / "empty.pt")


def test_non_finite_features_are_an_error(encoder, tmp_path):
    original, victim = make_videos([0], encoder, "tridet")[0], build_victim("tridet", encoder)
    broken = Example(original.sample, original.times, lambda: original.load() * np.nan)
    with pytest.raises(TvaError, match="non-finite scores on 0"):
        victim.predict([broken])
    with pytest.raises(TvaError, match="diverged"):
        victim.fit([broken], tmp_path / "resume.pt")


@pytest.mark.parametrize(
    ("values", "message"),
    [({"window": 48}, "multiple of 32"), ({"width": 40}, "multiple of 16"), ({"head_epochs": 1}, "only to adatad")],
)
def test_invalid_settings_are_rejected(values, message):
    with pytest.raises(ValidationError, match=message):
        ActionDetectorConfig(kind="tridet", backbone="tiny", **values)
