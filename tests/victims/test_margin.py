import itertools

import numpy as np
import pytest
import torch

from tva.errors import TvaError
from tva.victims.margin import build_margin_function

# Every ordering of three logits, with ties and zeros. Each clip is one pixel, whose channels minus 1 are its logits.
PIXELS = torch.tensor(list(itertools.product([0.0, 1.0, 2.0], repeat=3))).view(-1, 1, 1, 1, 3)
CLIP = np.array([0, 2, 1], np.uint8).reshape(1, 1, 1, 3)


def classify(pixels):
    return pixels.flatten(1) - 1


@pytest.mark.parametrize("activation", [torch.clone, lambda logits: logits.softmax(1), torch.sigmoid])
@pytest.mark.parametrize("label", [0, 1, 2, None])
def test_sign_agrees_with_argmax(label, activation):
    compute_margin = build_margin_function(lambda pixels: activation(classify(pixels)), CLIP, label, multi_label=False)
    expected = classify(PIXELS).argmax(1) != (1 if label is None else label)
    assert torch.equal(compute_margin(PIXELS) > 0, expected)


@pytest.mark.parametrize("label", [0, 1, 2, None])
def test_multi_label_sign_agrees_with_the_threshold(label):
    is_predicted = classify(PIXELS) > 0
    expected = (is_predicted != torch.tensor([False, True, False])).any(1) if label is None else ~is_predicted[:, label]
    assert torch.equal(build_margin_function(classify, CLIP, label, multi_label=True)(PIXELS) > 0, expected)


def test_softmax_outputs_give_the_margin_of_their_logits():
    logit_margins, softmax_margins = (
        build_margin_function(function, CLIP, 1, multi_label=False)(PIXELS)
        for function in (classify, lambda pixels: (20 * classify(pixels)).softmax(1))
    )
    torch.testing.assert_close(2 * softmax_margins, logit_margins, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("function", "label", "message"),
    [
        (classify, 3, "from 0 to 2; got label=3"),
        (lambda pixels: classify(pixels)[:, :1], 0, "at least 2 logits"),
        (lambda pixels: classify(pixels)[0], 0, r"got shape \[3\]"),
        (lambda pixels: classify(pixels) / 0, 0, "NaN or infinity"),
    ],
)
def test_invalid_outputs_are_rejected(function, label, message):
    with pytest.raises(TvaError, match=message):
        build_margin_function(function, CLIP, label, multi_label=False)
