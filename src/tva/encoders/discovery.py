"""Discover a model's repeated blocks, from its module tree and from one traced forward pass."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from tva.encoders.hooks import BlockOutput, Layout, get_main_tensor

# A module is a stage, not a block, if inner blocks have this fraction of its weights.
MIN_STAGE_FRACTION = 0.5
# The blocks that a rule selects must have this fraction of the weights of all traced layers.
MIN_MODEL_FRACTION = 0.25

type Trace = dict[nn.Module, list[Tensor]]
"""Each module's output in each of its calls, ordered by the end of the first call."""
type BlockRule = Callable[[nn.Module, nn.Module], bool]
"""Maps a parent and its child to whether the child may be a block."""


@contextmanager
def trace_modules(model: nn.Module, *, keep_values: bool) -> Iterator[Trace]:
    """Record the outputs of the modules that have weights. Without `keep_values`, they are meta tensors."""
    trace: Trace = {}

    def record_output(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(tensor := get_main_tensor(output), Tensor) and tensor.is_floating_point():
            trace.setdefault(module, []).append(tensor if keep_values else tensor.to("meta"))

    with ExitStack() as stack:
        for module in model.modules():
            # Scripted modules do not support hooks.
            if _list_weights(module) and not isinstance(module, ScriptModule):
                stack.enter_context(module.register_forward_hook(record_output))
        yield trace


def find_blocks(model: nn.Module, trace: Trace, batch_axes: dict[nn.Module, int]) -> list[BlockOutput]:
    """Return the blocks in execution order. The candidates are the keys of `batch_axes`."""
    layers = [module for module in batch_axes if is_layer(module)]
    selected: Collection[nn.Module] = layers
    for rule in (_is_list_element, _has_sibling_of_same_class):
        blocks = set(_select_blocks(model, rule, batch_axes))
        if blocks and _count_weights(blocks) >= MIN_MODEL_FRACTION * _count_weights(layers):
            selected = blocks
            break
    return [
        BlockOutput(module, infer_layout(module, outputs[0], batch_axes[module]), len(outputs))
        for module, outputs in trace.items()
        if module in selected
    ]


def infer_layout(module: nn.Module, output: Tensor, batch_axis: int = 0) -> Layout:
    """The channel axis is the second or the last, whichever has the output size of one of the module's weights."""
    shape, widths = output.shape, {len(weight) for weight in _list_weights(module)}
    if batch_axis or output.ndim < 3 or shape[1] not in widths:
        return Layout(batch_axis, -1)
    is_channels_last = shape[-1] in widths and (output.ndim == 3 or shape[-1] != shape[-2])
    return Layout(0, -1 if is_channels_last else 1)


def _select_blocks(parent: nn.Module, rule: BlockRule, candidates: Collection[nn.Module]) -> Iterator[nn.Module]:
    for child in parent.children():
        inner_blocks = list(_select_blocks(child, rule, candidates))
        is_block = child in candidates and rule(parent, child) and len(_list_weights(child)) > 1
        if is_block and _count_weights(inner_blocks) < MIN_STAGE_FRACTION * _count_weights([child]):
            yield child
        else:
            yield from inner_blocks


def _is_list_element(parent: nn.Module, child: nn.Module) -> bool:
    return isinstance(parent, nn.ModuleList | nn.Sequential | nn.ModuleDict)


def _has_sibling_of_same_class(parent: nn.Module, child: nn.Module) -> bool:
    return Counter(map(type, parent.children()))[type(child)] > 1


def is_layer(module: nn.Module) -> bool:
    return not any(map(_list_weights, module.children()))


def _list_weights(module: nn.Module) -> list[Tensor]:
    """Return the matrices and kernels, without biases and normalisation scales."""
    return [parameter for parameter in module.parameters() if parameter.ndim > 1]


def _count_weights(modules: Collection[nn.Module]) -> int:
    return sum(weight.numel() for module in modules for weight in _list_weights(module))
