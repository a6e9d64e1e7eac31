"""A classifier's decision on one clip as a differentiable margin, which the white-box attack maximises."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tva.errors import TvaError

type ClipFunction = Callable[[Tensor], Tensor]

SMALLEST_PROBABILITY = torch.finfo(torch.float32).tiny
PROBABILITY_SUM_TOLERANCE = 0.01
ROUNDING_ULPS = 4


def build_margin_function(
    classify: ClipFunction, clip: np.ndarray, label: int | None, *, multi_label: bool
) -> ClipFunction:
    """Return a function from pixels [batch, frames, height, width, 3] to margins [batch], positive if misclassified.

    `classify` maps pixels from 0 to 255 to logits [batch, classes]. If `label` is None, the decision on the uint8
    `clip` is the reference. With `multi_label`, a class is predicted if its logit is above 0.
    """
    with torch.no_grad():
        clean_outputs = classify(torch.tensor(np.ascontiguousarray(clip))[None].float())
    _check_outputs(clean_outputs, label, multi_label)
    return MarginFunction(classify, clean_outputs[0].cpu(), label, multi_label)


class MarginFunction:
    """Margins are in units of the largest absolute clean logit, so a threshold on them is scale invariant."""

    def __init__(self, classify: ClipFunction, clean_outputs: Tensor, label: int | None, multi_label: bool) -> None:
        self.classify, self.multi_label = classify, multi_label
        self.has_probabilities = not multi_label and _is_probability_vector(clean_outputs)
        clean_logits = self._convert_to_logits(clean_outputs)
        self.scale = float(clean_logits.abs().max()) or 1.0
        if self.has_probabilities:
            self.scale = max(1.0, float(clean_logits.max() - clean_logits.min()))
        self.resolution = ROUNDING_ULPS * _get_machine_epsilon(clean_outputs)
        """The change in a margin that rounding the outputs to their dtype can cause."""
        self.label = int(clean_outputs.argmax()) if label is None else label
        self.is_expected = clean_outputs > 0 if label is None else torch.ones_like(clean_outputs, dtype=torch.bool)
        ranking = self._compute_class_margins(clean_outputs[None])[0].argsort(descending=True, stable=True).tolist()
        if not multi_label:
            ranking.remove(self.label)
        self.target_classes: list[int] = [label] if multi_label and label is not None else ranking
        """The classes whose logits can change the decision, by decreasing clean margin."""

    def __call__(self, pixels: Tensor) -> Tensor:
        return self._compute_margin(self.target_classes, pixels)

    def list_targeted_margins(self) -> list[ClipFunction]:
        """Return one function per class of `target_classes`. The margin is the maximum of their results."""
        return [partial(self._compute_margin, [index]) for index in self.target_classes]

    def _compute_margin(self, class_indices: list[int], pixels: Tensor) -> Tensor:
        return self._compute_class_margins(self.classify(pixels))[:, class_indices].max(1).values

    def _compute_class_margins(self, outputs: Tensor) -> Tensor:
        logits = self._convert_to_logits(outputs)
        if self.multi_label:
            wins_tie = self.is_expected.to(logits.device)
            margins = torch.where(wins_tie, -logits, logits) / self.scale
        else:
            # `argmax` returns the lowest index of a tie.
            wins_tie = torch.arange(logits.shape[1], device=logits.device) < self.label
            margins = (logits - logits[:, self.label, None]) / self.scale
        return margins + SMALLEST_PROBABILITY * (wins_tie & (margins == 0))

    def _convert_to_logits(self, outputs: Tensor) -> Tensor:
        if not self.has_probabilities:
            return outputs.double()
        # The logarithm plus a constant, extended monotonically to outputs <= 0, so it never changes the decision.
        return torch.asinh(outputs.double() / SMALLEST_PROBABILITY)


def _is_probability_vector(outputs: Tensor) -> bool:
    """Detect softmax outputs, and sigmoid outputs near saturation. Other sigmoid outputs need no logarithm."""
    if outputs.min() < 0 or outputs.max() > 1:
        return False
    return abs(float(outputs.double().sum()) - 1) < PROBABILITY_SUM_TOLERANCE or float(outputs.max()) > 0.99


def _get_machine_epsilon(outputs: Tensor) -> float:
    """Infer the dtype from the values, as a classifier that runs in half precision may cast them to float32."""
    dtypes = (dtype for dtype in (torch.bfloat16, torch.float16) if (outputs.to(dtype) == outputs).all())
    return torch.finfo(next(dtypes, torch.float32)).eps


def _check_outputs(outputs: Tensor, label: int | None, multi_label: bool) -> None:
    if outputs.ndim != 2 or len(outputs) != 1:
        raise TvaError(f"the classifier must return logits [1, classes] for one clip; got shape {list(outputs.shape)}")
    class_count = outputs.shape[1]
    if class_count < 2 and not multi_label:
        raise TvaError(f"argmax needs at least 2 logits; got {class_count}: set `multi_label` to threshold it at 0")
    if label is not None and not 0 <= label < class_count:
        raise TvaError(f"label must be a class index from 0 to {class_count - 1}; got {label=}")
    if outputs.isnan().any() or outputs.isinf().any():
        raise TvaError("the classifier's logits on the clean clip contain NaN or infinity")
