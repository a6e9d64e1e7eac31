"""The error that users can act on."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_CHOICES = 40


class TvaError(ValueError):
    """An error in a config, file or model. Its message names the cause, and is shown without a traceback."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return the closest valid name as a question, or else list the valid names."""
    choices = sorted(valid_names)
    if matches := get_close_matches(name, choices, n=1):
        return f"did you mean {matches[0]!r}?"
    if len(choices) > MAX_CHOICES:
        choices[MAX_CHOICES:] = ["..."]
    return f"choose from: {', '.join(choices) or '(none defined)'}"
