import json
from pathlib import Path

import numpy as np
import pytest
from attack_parts import load_tiny_encoder, make_clip
from sklearn.metrics import roc_auc_score
from synthetic_signals import make_sequences

from tva import plugins
from tva.defences.detector import Examples
from tva.defences.detectors.drift import compute_statistics
from tva.defences.fitted import FeatureExtractionConfig, FittedDetector
from tva.defences.nuisances import apply_corruption
from tva.defences.observer import SignalExtractor
from tva.defences.signals import Signals
from tva.errors import TvaError
from tva.study.attack_detection import DETECTORS
from tva.study.defence import parse_defence

FEATURE_CONFIG = FeatureExtractionConfig(encoders=[{"model": "m"}], probes=["blur"], sampling={"size": 32, "stride": 1})


def fit_detector(kind, attacked=None, disturbed=(), clean=None, false_alarms=0.01):
    return FittedDetector.fit(
        kind, Examples(clean or make_sequences(), list(disturbed), attacked, false_alarms), FEATURE_CONFIG
    )


def compute_positive_rate(detector, batch):
    return np.mean(detector.score(batch) > detector.threshold)


def add_scene_cuts(batch):
    embeddings = batch.embeddings.copy()
    embeddings[:, 5:] = np.roll(embeddings, 1, axis=0)[:, 5:]
    return batch._replace(embeddings=embeddings)


@pytest.mark.parametrize("kind", plugins.list_plugins(DETECTORS))
def test_every_detector_detects_high_drift_after_a_file_round_trip(kind, tmp_path):
    fitted = fit_detector(kind, make_sequences(drift=0.2, seed=1))
    fitted.write(tmp_path / "detector.json")
    stored, held_out = FittedDetector.read(tmp_path / "detector.json"), make_sequences(seed=2)
    assert stored == fitted == fit_detector(kind, make_sequences(drift=0.2, seed=1))
    assert compute_positive_rate(stored, held_out) < 0.1
    assert compute_positive_rate(stored, make_sequences(drift=0.2, seed=3)) > 0.9


@pytest.mark.parametrize(
    ("kind", "expected_scores"), [("default", [1.3832287, 1.074353]), ("fusion", [-1.9474769, -1.0703501])]
)
def test_a_file_from_the_previous_release_keeps_its_keys_and_scores(kind, expected_scores, tmp_path):
    """Commit 6ccba4c wrote the files and computed the scores. The state of `fusion` includes `drift` and `ensemble`."""
    path = Path(__file__).parent / "released_detectors" / f"{kind}.json"
    detector = FittedDetector.read(path)
    assert detector.score(make_sequences(2, drift=0.1, seed=2)) == pytest.approx(expected_scores)
    detector.write(tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_text()).items() >= json.loads(path.read_text()).items()


def test_drift_statistics_match_the_article():
    angles = np.cumsum([0, np.pi / 3, np.pi / 3, np.pi])
    batch = Signals(np.stack([np.cos(angles), np.sin(angles)], axis=1)[None], None, None)
    assert compute_statistics(batch)[0] == pytest.approx([4 / 3, 2, np.var([1, 1, 2])])


def test_drift_weights_favour_the_discriminative_statistic():
    # Every clean sequence has a cut, so the maximum and the variance are uninformative.
    clean, attacked = add_scene_cuts(make_sequences(200)), add_scene_cuts(make_sequences(200, drift=0.12, seed=1))
    fitted, unfitted = fit_detector("drift", attacked, clean=clean), fit_detector("drift", clean=clean)
    aucs = [
        roc_auc_score([0] * 200 + [1] * 200, [*detector.score(clean), *detector.score(attacked)])
        for detector in (fitted, unfitted)
    ]
    assert aucs[0] > max(0.9, aucs[1] + 0.1)
    assert fitted.state["weights"][2] == 0


def test_the_default_detects_low_drift_attacks_and_ignores_scene_cuts():
    default = fit_detector("default", disturbed=[add_scene_cuts(make_sequences())])
    drift = fit_detector("drift", make_sequences(drift=0.2, seed=1))
    low_drift, cuts = make_sequences(sensitivity=0.2, seed=2), add_scene_cuts(make_sequences(seed=3))
    assert compute_positive_rate(default, low_drift) == 1
    assert compute_positive_rate(drift, low_drift) < 0.1
    assert compute_positive_rate(default, cuts) < 0.05
    assert compute_positive_rate(drift, cuts) == 1
    assert (
        compute_positive_rate(default, make_sequences(seed=4).inject_attack(low_drift, 0.1, np.random.default_rng(0)))
        > 0.95
    )


@pytest.mark.parametrize("kind", ["default", "drift"])
def test_a_threshold_from_clean_video_meets_the_false_positive_rate(kind):
    detector = fit_detector(kind, clean=make_sequences(2000), false_alarms=0.05)
    assert 0.02 < compute_positive_rate(detector, make_sequences(4000, seed=1)) < 0.07


def test_only_the_default_accepts_one_frame():
    assert (
        compute_positive_rate(
            fit_detector("default", clean=make_sequences(length=1)), make_sequences(length=1, sensitivity=0.2)
        )
        == 1
    )
    with pytest.raises(TvaError, match="at least 2 time steps"):
        fit_detector("drift", clean=make_sequences(length=1))


@pytest.mark.parametrize(("fraction", "count"), [(0.01, 1), (0.1, 1), (0.5, 5), (1, 10)])
def test_injection_replaces_the_requested_fraction_of_each_sequence(fraction, count):
    clean, attacked = make_sequences(length=10), make_sequences(length=10, seed=1)
    mixed = clean.inject_attack(attacked, fraction, np.random.default_rng(0))
    is_attacked = (mixed.embeddings == attacked.embeddings).all(2)
    assert (is_attacked.sum(1) == count).all()
    assert np.array_equal(mixed.sensitivity, np.where(is_attacked[..., None], attacked.sensitivity, clean.sensitivity))


@pytest.mark.parametrize(("steps", "starts"), [(3, []), (4, [0]), (9, [0, 2, 4, 5])])
def test_sequences_cover_a_video_and_stay_within_it(steps, starts):
    video = Signals(*[np.arange(steps)[:, None]] * 3)
    assert video.split_sequences(4).embeddings[:, 0, 0].tolist() == starts


def test_encoders_of_different_step_and_width_are_observed_together():
    frames = make_clip(8)
    frames[:4] = np.concatenate([frames[:4, :, :16], frames[:4, :, 15::-1]], axis=2)
    signals = SignalExtractor(load_tiny_encoder("dinov2"), [load_tiny_encoder("videomae")], [parse_defence("mirror")])(
        frames
    )
    assert (signals.sensitivity[:, 0] > 1e-4).tolist() == [False] * 4 + [True] * 4
    assert np.array_equal(signals.ensemble[::2], signals.ensemble[1::2])
    assert np.linalg.norm(signals.ensemble, axis=2) == pytest.approx(1)


def test_scene_cuts_alternate_between_the_two_videos():
    cut = apply_corruption(np.zeros((12, 1, 1, 3), np.uint8), "scene-cuts", 0, np.ones((3, 1, 1, 3), np.uint8))
    assert cut[:, 0, 0, 0].tolist() == [0] * 5 + [1] * 5 + [0] * 2


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format_version": 1, "kind": "drift"}'])
def test_a_file_that_is_not_a_detector_is_rejected(text, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(TvaError, match="is not a detector"):
        FittedDetector.read(tmp_path / "other.json")
