"""Find the modules of a custom classifier that drive its logits, from the gradient of the first of two clips."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from tva.encoders.discovery import Trace, is_layer

# A linear layer with less than this fraction of the largest attribution among the output layers is a side head.
MIN_ATTRIBUTION_FRACTION = 0.2
_RANGE_PRESERVING_OPERATIONS = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Permute", "Transpose"),
    *("Mean", "Max", "Amax", "Stack", "Cat", "Clone", "ToCopy", "Clamp", "Alias"),
)


def compute_gradients(logits: Tensor, trace: Trace) -> Trace:
    """Return the gradients of the modules whose every call affects the logits of the first clip.

    Where the output masks the gradient, return zeros: for the modules in its graph (a saturated softmax), or else for
    all modules (a detached output). Their features can still be attacked.
    """
    outputs = [(module, tensor) for module, tensors in trace.items() for tensor in tensors if tensor.requires_grad]
    gradients: Trace = {}
    # A graph that is absent or has no derivative raises RuntimeError.
    with suppress(RuntimeError):
        # Unequal coefficients, because the sum of a softmax is constant.
        projection = (logits[0] * torch.linspace(1, -0.5, logits.shape[1], device=logits.device)).sum()
        results = torch.autograd.grad(projection, [tensor for _, tensor in outputs] or [logits], allow_unused=True)
        for (module, _), gradient in zip(outputs, results, strict=False):
            if gradient is not None:
                gradients.setdefault(module, []).append(gradient)
    connected = {module: tensors for module, tensors in gradients.items() if len(tensors) == len(trace[module])}
    nonzero = {module: tensors for module, tensors in connected.items() if all(tensor.any() for tensor in tensors)}
    for candidates in (nonzero, connected):
        if any(map(is_layer, candidates)):
            return candidates
    return {module: list(map(torch.zeros_like, tensors)) for module, tensors in trace.items()}


def find_batch_axis(gradients: list[Tensor]) -> int | None:
    """Return the axis whose second half is the second clip, which has a zero gradient, in every call."""
    if len({gradient.shape for gradient in gradients}) > 1:
        return None
    for axis, length in enumerate(gradients[0].shape[:-1][:2]):
        if length % 2 == 0 and not any(gradient.chunk(2, axis)[1].any() for gradient in gradients):
            return axis
    return None


def find_head(trace: Trace, gradients: Trace, class_count: int) -> nn.Module | None:
    """Return the last linear layer that contributes substantially to the logits."""
    layers = [module for module in gradients if isinstance(module, nn.Linear)]
    output_layers = [layer for layer in layers if layer.out_features == class_count] or layers
    attributions: dict[nn.Module, float] = {
        layer: sum(
            float((output.detach() * gradient).abs().sum())
            for output, gradient in zip(trace[layer], gradients[layer], strict=True)
        )
        for layer in output_layers
    }
    threshold = MIN_ATTRIBUTION_FRACTION * max(attributions.values(), default=0)
    return next((layer for layer in reversed(attributions) if attributions[layer] >= threshold), None)


def is_probability(output: Tensor) -> bool:
    """Whether `output` is a sigmoid's result, or a single column of a softmax's, possibly reshaped or averaged."""
    sources = ("Sigmoid", "Softmax") if output.shape[1] == 1 else ("Sigmoid",)

    def is_bounded(node: torch.autograd.graph.Node | None) -> bool:
        name = node.name() if node else ""
        if node and name.startswith(_RANGE_PRESERVING_OPERATIONS):
            return all(is_bounded(parent) for parent, _ in node.next_functions)
        return name.startswith(sources)

    return is_bounded(output.grad_fn)
