"""Read checkpoints in the format from before PyTorch 1.6, in which several face models are published.

`torch.load` supports this format only with `weights_only=False`, which lets a file run code. The unpickler here builds
nothing but plain containers and descriptions of tensors, and the tensors are created afterwards, with bounds checks.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tva.errors import TvaError

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorSpec(NamedTuple):
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, encoding="utf-8")
        self.path = file.name
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, shape, stride, *_: _TensorSpec(
                    storage[0], storage[1] + offset, shape, stride
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in STORAGE_DTYPES:
                return STORAGE_DTYPES[name]
        raise TvaError(f"{self.path} holds more than tensors ({module}.{name}), and a pickle can run code")

    def persistent_load(self, storage_id: Any) -> tuple[str, int]:
        """Return the storage's key and the offset into it. In the oldest files, a storage can be a view of another."""
        _, dtype, key, _, _, view = storage_id
        self.dtypes[key] = dtype
        return key, view[1] if view else 0


def is_legacy_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC_NUMBER in file.read(32)


def read_legacy_checkpoint(path: Path) -> Any:
    """The file holds five pickles, and then each storage as a 64-bit element count followed by its bytes."""
    storages = {}
    try:
        with path.open("rb") as file:
            unpicklers = [_RestrictedUnpickler(file) for _ in range(5)]
            _magic_number, _version, _system, content, keys = (unpickler.load() for unpickler in unpicklers)
            for key in keys:
                dtype = unpicklers[3].dtypes[key]
                byte_count = int.from_bytes(file.read(8), "little") * dtype.itemsize
                if file.tell() + byte_count > path.stat().st_size:
                    raise EOFError("the file is truncated")
                data = torch.from_numpy(np.fromfile(file, np.uint8, byte_count))
                storages[key] = data.view(dtype) if byte_count else torch.empty(0, dtype=dtype)
        return _create_tensors(content, storages)
    except (pickle.UnpicklingError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"the file is corrupt: {error}") from error


def _create_tensors(content: Any, storages: dict[str, Tensor]) -> Any:
    if isinstance(content, _TensorSpec):
        return storages[content.storage_key].as_strided(content.shape, content.stride, content.offset)
    if isinstance(content, dict):
        return {key: _create_tensors(value, storages) for key, value in content.items()}
    return content
