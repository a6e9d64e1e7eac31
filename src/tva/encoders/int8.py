"""Run the backward pass of frozen linear layers in int8, which a CPU multiplies twice as fast as float32.

The forward pass stays exact: losses measure small feature differences, which quantisation error would dominate.
"""

import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# In a smaller layer, quantising the gradient costs more time than the matrix product saves.
MIN_WEIGHT_COUNT = 2**18
# Without VNNI, pairs of products are summed in 16 bits, which only 7-bit weights cannot overflow.
MAX_WEIGHT, MAX_GRADIENT, ZERO_POINT = 63, 127, 128
MIN_SCALE = 1e-30

_MATMUL_CACHE: WeakIdKeyDictionary = WeakIdKeyDictionary()


def should_use_int8(device: torch.device, dtype: torch.dtype) -> bool:
    on_x86 = device.type == "cpu" and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
    return on_x86 and dtype == torch.float32 and torch.cpu._is_avx2_supported()


class Int8Matmul:
    """Multiplies a gradient by a weight. Each row has its own scale, so no token or clip affects another."""

    def __init__(self, weight: Tensor) -> None:
        self.version = weight.data_ptr(), weight._version
        self.scales = weight.abs().amax(0).clamp_min_(MIN_SCALE) / MAX_WEIGHT
        self.zero_points = torch.zeros(len(self.scales), dtype=torch.long)
        quantised = (weight / self.scales).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(quantised.T.contiguous(), None)

    def __call__(self, gradient: Tensor) -> Tensor:
        rows = gradient.reshape(-1, gradient.shape[-1])
        scales = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_min_(MIN_SCALE) / MAX_GRADIENT
        quantised = torch.addcdiv(torch.tensor(ZERO_POINT + 0.5), rows, scales).to(torch.uint8)
        operands = quantised, 1.0, ZERO_POINT, self.packed, self.scales, self.zero_points
        product = torch.ops.onednn.qlinear_pointwise(*operands, None, 1.0, 0, torch.float32, "none", [], "")
        return product.mul_(scales).view(*gradient.shape[:-1], -1)


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        weight = context.weight
        if weight not in _MATMUL_CACHE or _MATMUL_CACHE[weight].version != (weight.data_ptr(), weight._version):
            _MATMUL_CACHE[weight] = Int8Matmul(weight)
        return _MATMUL_CACHE[weight](gradient), None, None


class IntegerBackward(TorchFunctionMode):
    """Active during a forward pass: routes large frozen linear layers through `Linear`."""

    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is functional.linear and len(arguments) == 3:
            weight = arguments[1]
            if isinstance(weight, nn.Parameter) and not weight.requires_grad and weight.numel() >= MIN_WEIGHT_COUNT:
                return Linear.apply(*arguments)
        return function(*arguments, **(options or {}))
