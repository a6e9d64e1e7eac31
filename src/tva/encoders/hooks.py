"""Read the outputs of a model's inner modules through forward hooks, and stop its forward pass early."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Layout(NamedTuple):
    """The axes of an activation. The batch axis may also contain frames or windows, as long as clips vary slowest."""

    batch_axis: int
    channel_axis: int

    def convert_to_tokens(self, tensor: Tensor, steps: tuple[int, int]) -> Tensor:
        """Return [batch, steps, tokens, channels], where `steps` is the first two dimensions."""
        return tensor.movedim(tuple(self), (0, -1)).reshape(*steps, -1, tensor.shape[self.channel_axis])

    def convert_from_tokens(self, tokens: Tensor, original: Tensor) -> Tensor:
        shape = original.movedim(tuple(self), (0, -1)).shape
        return torch.empty_like(original).copy_(tokens.reshape(shape).movedim((0, -1), tuple(self)))


class BlockOutput(nn.Module):
    """A proxy for a discovered block. Forward hooks on it receive and replace features [batch, steps, tokens, width],
    whichever type and layout the block returns."""

    def __init__(self, module: nn.Module, layout: Layout, call_count: int) -> None:
        super().__init__()
        self.module, self.layout, self.call_count = module, layout, call_count

    def forward(self, features: Tensor) -> Tensor:
        return features

    def apply_hooks(self, tokens: Tensor, width: int) -> Tensor:
        """Run the forward hooks. They expect the encoder's `width`, so other features are padded and regrouped."""
        values = tokens.flatten(2)
        padded = functional.pad(values, (0, -values.shape[2] % width)).unflatten(2, (-1, width))
        return self(padded).flatten(2)[..., : values.shape[2]].reshape(tokens.shape)


class _StopForward(BaseException):
    """Not an `Exception`, so that a model's own error handling does not catch it."""


def get_main_tensor(output: Any, name: str = "last_hidden_state") -> Any:
    """Return the field `name` of a module's output, or else its first element."""
    while not isinstance(output, Tensor):
        if (field := output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)) is not None:
            output = field
        elif isinstance(output, Mapping | tuple | list) and output:
            output = next(iter(output.values() if isinstance(output, Mapping) else output))
        elif fields := getattr(output, "__dict__", None):
            return next((value for value in fields.values() if isinstance(value, Tensor)), output)
        else:
            break
    return output


def read_blocks(
    run_model: Callable[[], Tensor],
    blocks: Sequence[BlockOutput],
    taps: Sequence[int | None],
    steps: tuple[int, int],
    width: int,
) -> dict[int | None, Tensor]:
    """Return the features at each 1-based block number in `taps`. For None, return the result of `run_model`."""
    calls: dict[int, list[Tensor]] = {tap: [] for tap in taps if tap is not None}

    def read_output(number: int, block: BlockOutput, module: nn.Module, inputs: Any, output: Any) -> Any:
        tensor = get_main_tensor(output)
        tokens = block.layout.convert_to_tokens(tensor, steps)
        if block._forward_hooks and block.call_count == 1 and isinstance(output, Tensor | tuple):
            tokens = block.apply_hooks(tokens, width)
            tensor = block.layout.convert_from_tokens(tokens, tensor)
            output = tensor if isinstance(output, Tensor) else (tensor, *output[1:])
        if number in calls:
            # A later in-place operation may overwrite the block's output.
            calls[number].append(tokens.clone())
            if None not in taps and all(len(calls[tap]) >= blocks[tap - 1].call_count for tap in calls):
                raise _StopForward
        return output

    outputs: dict[int | None, Tensor] = {}
    with ExitStack() as stack:
        for number, block in enumerate(blocks, start=1):
            if number in calls or block._forward_hooks:
                stack.enter_context(block.module.register_forward_hook(partial(read_output, number, block)))
        stack.enter_context(suppress(_StopForward))
        outputs[None] = run_model()
    return outputs | {tap: tensors[0] if len(tensors) == 1 else torch.cat(tensors, 2) for tap, tensors in calls.items()}
