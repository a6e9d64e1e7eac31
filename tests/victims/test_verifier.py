import numpy as np
import pytest

from tva.datasets.manifest import Sample
from tva.errors import TvaError
from tva.study.verifier import Verifier
from tva.victims.base import Example
from tva.victims.kinds.verifier import FaceVerifier


def make_examples(*clips):
    """Clips of two frames, either side of an angle in degrees, whose different norms must not affect the template."""

    def make_example(label, angle):
        angles = np.radians([angle - 5, angle + 5])
        embeddings = np.stack([np.cos(angles), np.sin(angles)], axis=1) * [[1], [9]]
        return Example(Sample(id="", path="", split="train", label=label), np.arange(2), lambda: embeddings)

    return [make_example(*clip) for clip in clips]


@pytest.mark.parametrize(("settings", "threshold"), [({"false_matches": 0}, 1), ({"threshold": 0.5}, 0.5)])
def test_the_threshold_is_the_nearest_pair_of_different_people_and_scales_the_templates(settings, threshold):
    verifier = FaceVerifier(Verifier(kind="verifier", backbone="", **settings), 3, 2, None)
    assert verifier.fit(make_examples((0, 0), (0, 30), (1, 90), (2, 200)), None) == {
        "threshold": pytest.approx(threshold)
    }
    assert verifier.predict(make_examples((0, 90)))[0] == pytest.approx([0, 1 / threshold], abs=1e-6)


def test_fitting_on_one_identity_is_rejected():
    with pytest.raises(TvaError, match="at least two people"):
        FaceVerifier(Verifier(kind="verifier", backbone=""), 1, 2, None).fit(make_examples((0, 0), (0, 30)), None)
