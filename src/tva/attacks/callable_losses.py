"""Names for losses given as functions, such as lambdas, since an `Attack` holds only JSON values."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tva import plugins
from tva.errors import TvaError
from tva.study.attack import LOSSES

LOSS_PARAMETERS = ("adversarial", "clean", "attack", "step")

_FUNCTIONS: ContextVar[Mapping[str, Callable[..., Any]] | None] = ContextVar("loss_functions", default=None)


def load_loss(name: str) -> Callable[..., Any]:
    functions = _FUNCTIONS.get() or {}
    return functions[name] if name in functions else plugins.load_plugin(LOSSES, name, "loss")


@contextmanager
def register_callable_losses(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield `settings` with `loss` folded into `losses`, and each callable replaced by a name for `load_loss`."""
    settings, functions = dict(settings), dict[str, Callable[..., Any]]()
    if "loss" in settings:
        if "losses" in settings:
            raise TvaError("give either `loss` or `losses`: `loss=function` means `losses={function: 1}`")
        weighted_losses = [(settings.pop("loss"), 1.0)]
    elif isinstance(settings.get("losses"), Mapping):
        weighted_losses = list(settings["losses"].items())
    else:
        weighted_losses = []
    if weighted_losses:
        settings["losses"] = {_register_loss(loss, functions): weight for loss, weight in weighted_losses}
    token = _FUNCTIONS.set(functions)
    try:
        yield settings
    finally:
        _FUNCTIONS.reset(token)


def _register_loss(loss: Any, functions: dict[str, Callable[..., Any]]) -> str:
    if isinstance(loss, str):
        return loss
    if not callable(loss):
        raise TvaError(f"a loss must be a name or a callable; got {loss!r}")
    function_name = getattr(loss, "__name__", type(loss).__name__)
    try:
        inspect.signature(loss).bind(*LOSS_PARAMETERS)
    except TypeError as error:
        raise TvaError(f"the loss {function_name!r} must take ({', '.join(LOSS_PARAMETERS)}): {error}") from None
    except ValueError:
        pass  # Some extension functions have no signature to check.
    # The colon marks a custom loss, and the index keeps two lambdas distinct.
    name = f"callable-{len(functions)}:{function_name}"
    functions[name] = loss
    return name
