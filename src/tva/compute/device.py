"""Select the device and the precision that models run in."""

import torch

from tva.errors import TvaError


def select_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise TvaError(
            f"this job asked for a GPU, but torch {torch.__version__} finds none: set `device: cpu` to run without"
        )
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Only native instructions count: emulated bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def select_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    return {"bfloat16": torch.bfloat16, "float32": torch.float32}[precision]
