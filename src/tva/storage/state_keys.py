"""The strict check that loaded weights match a model."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from torch import Tensor

from tva.errors import TvaError


def check_state_keys(
    source: Path | str,
    model_name: str,
    *,
    missing: Iterable[str] = (),
    unexpected: Iterable[str] = (),
    mismatched: Iterable[str] = (),
) -> None:
    groups = {
        "missing_keys": sorted(missing),
        "unexpected_keys": sorted(unexpected),
        "mismatched_keys": sorted(mismatched),
    }
    if problems := [f"{len(keys)} {name}, such as {keys[:3]}" for name, keys in groups.items() if keys]:
        raise TvaError(f"{source} does not fit {model_name}: {'; '.join(problems)}")


def check_state_dict(
    source: Path | str, model_name: str, actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> None:
    mismatched = (
        f"{key} has the shape {list(actual[key].shape)}, not {list(expected[key].shape)}"
        for key in actual.keys() & expected.keys()
        if actual[key].shape != expected[key].shape
    )
    missing, unexpected = expected.keys() - actual.keys(), actual.keys() - expected.keys()
    check_state_keys(source, model_name, missing=missing, unexpected=unexpected, mismatched=mismatched)
