import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from tiny_models import save_tiny_model

import tva
from tva.datasets.manifest import Sample
from tva.encoders import embedding
from tva.errors import TvaError
from tva.study.classifier import FineTuned, LinearHead
from tva.victims.alignment import compute_gradient_cosine
from tva.victims.base import Example
from tva.victims.kinds.fine_tuned import FineTunedClassifier
from tva.victims.kinds.linear import LinearClassifier
from tva.victims.storage import read_victim, write_victim


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_tiny_model("xclip", tmp_path_factory.mktemp("xclip"))


def make_examples(inputs, labels):
    samples = (Sample(id="", path="", split="train", label=int(label)) for label in labels)
    return [Example(sample, np.zeros(len(x)), lambda x=x: x) for sample, x in zip(samples, inputs, strict=True)]


def make_tinted_clips(seed, count=12):
    labels = np.arange(count) % 3
    clips = np.random.default_rng(seed).integers(0, 200, (count, 8, 32, 32, 3), np.uint8)
    return clips + (55 * np.eye(3, dtype=np.uint8)[labels])[:, None, None, None], labels


def test_the_linear_head_is_penalised_logistic_regression(tmp_path):
    labels = np.arange(30) % 3
    embeddings = (np.random.default_rng(0).normal(size=(30, 4, 5)) + np.eye(3, 5)[labels][:, None]).astype(np.float32)
    victim = LinearClassifier(LinearHead(kind="linear", backbone="", weight_decay=0.1), 3, 5, None)
    victim.fit(make_examples(embeddings, labels), tmp_path / "resume.pt")

    centred = embeddings.mean(1) - embeddings.mean((0, 1))

    def compute_log_probabilities(flat):
        return log_softmax(centred / centred.std(ddof=1) @ flat[:15].reshape(5, 3) + flat[15:], axis=1)

    optimum = minimize(
        lambda w: 0.05 * w[:15] @ w[:15] - compute_log_probabilities(w)[range(30), labels].mean(), np.zeros(18)
    ).x
    actual = log_softmax(victim.predict(make_examples(embeddings, labels)), axis=1)
    np.testing.assert_allclose(actual, compute_log_probabilities(optimum), atol=5e-3)


def test_fine_tuning_changes_the_backbone_learns_and_round_trips_through_storage(model_directory, tmp_path):
    settings = FineTuned(kind="fine-tuned", backbone="", epochs=6, learning_rate=1e-3, head_learning_rate=1e-2)
    victim, restored = (FineTunedClassifier(settings, 3, 32, tva.load_encoder(model_directory)) for _ in range(2))
    victim.fit(make_examples(*make_tinted_clips(0)), tmp_path / "resume.pt")
    assert not torch.equal(victim.backbone.blocks[0].mlp.fc1.weight, restored.backbone.blocks[0].mlp.fc1.weight)
    clips, labels = make_tinted_clips(1)
    logits = victim.predict(make_examples(clips, labels))
    assert (np.argmax(logits, axis=1) == labels).all()

    write_victim(victim, tmp_path / "victim.safetensors")
    read_victim(restored, tmp_path / "victim.safetensors")
    np.testing.assert_array_equal(restored.predict(make_examples(clips, labels)), logits)
    other = LinearClassifier(LinearHead(kind="linear", backbone=""), 3, 32, None)
    with pytest.raises(TvaError, match="does not fit"):
        read_victim(other, tmp_path / "victim.safetensors")


@pytest.mark.parametrize("limit", [8, 16, 64])
def test_embeddings_do_not_depend_on_the_chunk_size(model_directory, monkeypatch, limit):
    encoder = tva.load_encoder(model_directory, precision="float32")
    random = np.random.default_rng(0)
    videos = [random.integers(0, 256, (frames, 32, 32, 3), np.uint8) for frames in (8, 8, 8, 21, 3)]
    monkeypatch.setattr(embedding, "get_frames_per_pass", lambda *_, **__: limit)
    for video, result in zip(videos, embedding.embed_videos(encoder, iter(videos)), strict=True):
        torch.testing.assert_close(result, encoder.pool(encoder(torch.from_numpy(video)[None]))[0], atol=1e-5, rtol=0)


def test_the_gradient_cosine_of_a_linear_victim_equals_the_analytic_value():
    weight, clean = torch.tensor([[3.0, 4.0]]), torch.zeros(2)
    cosine = compute_gradient_cosine(lambda pixels: pixels @ weight.T, clean, clean - 1, torch.tensor([-2e-12, 0]))
    assert cosine == pytest.approx(0.6)
