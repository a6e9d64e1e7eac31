"""Stop the gradient at the attention weights (Wei et al., 2022), which also shortens the backward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tva.attacks.transform import Transform

SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


class _DetachAttentionWeights(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in SOFTMAXES:
            arguments = [logits.detach() for logits in arguments[:1]] + list(arguments[1:])
        elif function is functional.scaled_dot_product_attention:
            arguments = [query_or_key.detach() for query_or_key in arguments[:2]] + list(arguments[2:])
        return function(*arguments, **(options or {}))


class FixedAttention(Transform):
    def altering(self, span: slice) -> AbstractContextManager[Any]:
        return _DetachAttentionWeights()


build = FixedAttention
