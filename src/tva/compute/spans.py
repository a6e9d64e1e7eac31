"""Split a sequence of frames or time steps into slices."""

from collections.abc import Sequence
from typing import Protocol


class Stage(Protocol):
    def sources(self, span: slice) -> slice:
        """Return the input frames that the output frames `span` depend on."""


def split_spans(count: int, length: int) -> list[slice]:
    """Split `range(count)` into consecutive slices of `length`; the last may be shorter."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def split_windows(count: int, length: int) -> list[slice]:
    """Split `range(count)` into half-overlapping slices of `length`; the last is shifted to end at `count`."""
    last_start = max(0, count - length)
    return [slice(start, start + length) for start in (*range(0, last_start, max(1, length // 2)), last_start)]


def get_stage_spans(stages: Sequence[Stage], span: slice) -> list[slice]:
    """Return the first stage's input span and each stage's output span, given that the last stage outputs `span`."""
    stage_spans = [span]
    for stage in reversed(stages):
        stage_spans.insert(0, stage.sources(stage_spans[0]))
    return stage_spans
