"""`tva.evaluate` and `tva.plot`, as a notebook calls them."""

import numpy as np
import pytest
import torch
from tiny_models import save_tiny_model
from torch import nn

import tva
from tva.errors import TvaError
from tva.metrics.results import COLUMNS
from tva.video.encode import encode_video

SIZE, FRAMES = 16, 2
PATTERN = torch.randn(3, SIZE, SIZE, generator=torch.Generator().manual_seed(0)).sign()
LABELS = [0, 1] * 4


class Classifier(nn.Module):
    """The class is the sign of a pattern, so a clip is provably robust exactly if its amplitude exceeds epsilon."""

    def __init__(self, detach=False):
        super().__init__()
        torch.manual_seed(0)
        self.backbone, self.side, self.detach = nn.Linear(PATTERN.numel(), 2, bias=False), nn.Linear(3, 2), detach
        self.backbone.weight.data = torch.stack([-PATTERN.flatten(), PATTERN.flatten()]) / 10

    def forward(self, clips):
        logits = self.backbone((clips.mean(1) - 0.5).flatten(1))
        return (logits.detach() if self.detach else logits) + 0.01 * self.side(clips.mean((1, 3, 4)))


def make_clips(amplitude):
    noise = np.random.default_rng(0).integers(-1, 2, (len(LABELS), FRAMES, SIZE, SIZE, 3))
    signs = 2 * np.array(LABELS).reshape(-1, 1, 1, 1, 1) - 1
    return list((128 + noise + amplitude * signs * PATTERN.permute(1, 2, 0).numpy()).astype(np.uint8))


def get_scores(rows, metric="accuracy"):
    return rows[rows.metric == metric].set_index("attack").value.to_dict()


def test_a_vulnerable_model_is_broken_and_left_as_it_was():
    model = Classifier().train()
    rows = tva.evaluate(model, make_clips(3), LABELS, attacks=["white-box"], epsilon=8)
    assert list(rows) == list(COLUMNS)
    assert get_scores(rows) == {"clean": 1, "noise": 1, "white-box": 0}
    assert (rows.max_linf.max(), rows.attrs["verdict"]["verdict"]) == (8, "vulnerable")
    assert model.training
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert [label.get_text() for label in tva.plot(rows).axes[0].get_yticklabels()] == ["clean", "noise", "white-box"]


def test_a_provably_robust_model_passes_every_check():
    verdict = tva.evaluate(Classifier(), make_clips(20), LABELS).attrs["verdict"]
    assert (verdict["verdict"], verdict["threat"], verdict["attacked"]["value"]) == ("robust", "white-box", 1)


@pytest.mark.filterwarnings("ignore:These scores are no evidence")
def test_masked_gradients_do_not_pass_as_robust():
    assert tva.evaluate(Classifier(detach=True), make_clips(6), LABELS).attrs["verdict"]["verdict"] != "robust"


def test_paths_without_labels_are_scored_by_agreement_with_a_surrogate_at_the_model_s_size(tmp_path):
    for index, clip in enumerate(make_clips(20)[:2]):
        encode_video(tmp_path / f"{index}.avi", clip)
    videos, surrogate = sorted(tmp_path.glob("*.avi")), save_tiny_model("dinov2", tmp_path / "tiny")
    with pytest.warns(UserWarning, match="No white-box attack"):
        rows = tva.evaluate(
            Classifier(), [*videos, videos[0]], surrogate=surrogate, attacks=["strong"], frames=FRAMES, size=SIZE
        )
    assert get_scores(rows, "agreement") == {"clean": 1, "noise": 1, "strong": 1}
    assert (set(rows.n), set(rows.surrogate)) == ({2}, {"tiny"})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labels": [0]}, "1 for 8 videos"),
        ({"labels": [2] * 8}, "from 0 to 1"),
        ({"labels": ["cat"] * 8}, "class indices"),
        ({"attacks": ["strng"]}, "did you mean 'strong'"),
        ({"epsilon": 8 / 255}, "did you mean 8"),
        ({"videos": "clip.mp4"}, "list of paths"),
        ({"videos": [np.zeros((2, 16, 16, 3))]}, "uint8"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(TvaError, match=cause):
        tva.evaluate(Classifier(), **{"videos": make_clips(3)} | arguments)


def test_the_package_lists_its_public_names():
    assert {"evaluate", "plot", "attack", "__version__"} <= set(dir(tva))
    assert all(callable(getattr(tva, name)) for name in tva.__all__)
