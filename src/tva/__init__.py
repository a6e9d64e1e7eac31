"""Measure how much a video model can be hurt by someone who has only its public backbone."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that the command line and Snakemake start without torch.
_MODULES = {
    "attack": "tva.attacks.api",
    "evaluate": "tva.audit.evaluation",
    "load_encoder": "tva.encoders.loading",
    "parse_answer": "tva.victims.language.answers",
    "plot": "tva.reporting.figures",
    "read_video": "tva.video.read",
}
__all__ = ["attack", "evaluate", "load_encoder", "parse_answer", "plot", "read_video"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tva' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return ["__version__", *__all__]
