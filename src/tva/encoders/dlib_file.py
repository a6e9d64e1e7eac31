"""Read the parameters of a network that dlib serialised, without dlib."""

import math
import re
from collections import deque
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tva.errors import TvaError

# A parameterised layer's length-prefixed name. The other layers hold no data that is needed.
_LAYER = re.compile(rb"\x01(?:\x05(con)_\d|\x07(affine)_|\x04(fc)_2)")


class DlibFile:
    """Returns each layer's flat parameters in input-to-output order, and detects missing and unexpected layers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content, self._offset = path.read_bytes(), 0
        self._layers: deque[tuple[str, Tensor]] = deque()
        try:
            while match := _LAYER.search(self._content, self._offset):
                self._offset = match.end()
                kind = match[match.lastindex or 0].decode()
                self._layers.append((kind, self._read_tensor(kind)))
        except (IndexError, ValueError, OverflowError) as error:
            raise self._make_error("it is truncated or corrupt") from error

    def pop_layer(self, kind: str, count: int) -> Tensor:
        if not self._layers or (self._layers[0][0], len(self._layers[0][1])) != (kind, count):
            raise self._make_error(f"it lacks a `{kind}` layer of {count} values")
        return self._layers.popleft()[1]

    def reject_unexpected_layers(self) -> None:
        if self._layers:
            raise self._make_error(f"it has {len(self._layers)} unexpected layers")

    def _make_error(self, reason: str) -> TvaError:
        return TvaError(f"{self.path} is not dlib's unpacked dlib_face_recognition_resnet_model_v1.dat: {reason}")

    def _read_tensor(self, kind: str) -> Tensor:
        # The shape follows the tensor's version, which in a linear layer follows its two widths.
        numbers = [self._read_integer() for _ in range(7 if kind == "fc" else 5)]
        values = np.frombuffer(self._content, "<f4", math.prod(numbers[-4:]), self._offset)
        self._offset += values.nbytes
        return torch.from_numpy(values.copy())

    def _read_integer(self) -> int:
        start = self._offset + 1
        self._offset = start + (self._content[self._offset] & 15)
        return int.from_bytes(self._content[start : self._offset], "little")
