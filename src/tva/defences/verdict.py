"""The result of `tva detect` for one video."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy.stats import binom

from tva.compute.spans import split_windows
from tva.defences.fitted import FittedDetector
from tva.defences.inspection import VideoSignals
from tva.metrics.trace import Trace

type Answer = Literal["suspect", "not flagged", "too short", "no face", "unreadable"]


@dataclass(frozen=True)
class Verdict:
    video: str
    answer: Answer
    detail: str
    score: float | None = None
    """The maximum over all sequences."""
    threshold: float | None = None
    flagged: int | None = None
    sequences: int | None = None
    trace: Trace | None = None

    @classmethod
    def from_signals(cls, result: VideoSignals, detector: FittedDetector) -> Self:
        """A long video has false positives by chance, so a binomial test decides whether it is suspect."""
        video, length, threshold = str(result.video), detector.length, detector.threshold
        if result.error:
            return cls(video, "unreadable", result.error.removeprefix(f"{video}: "))
        if not result.runs:
            return cls(video, "no face", "no frame has a face")
        if not (runs := [run for run in result.runs if run.signals.size >= length]):
            longest = max(run.signals.size for run in result.runs)
            return cls(video, "too short", f"it has {longest} consecutive time steps, and the detector needs {length}")

        scores = np.concatenate([detector.score(run.signals.split_sequences(length)) for run in runs])
        midpoints = np.array(
            [run.times[span].mean() for run in runs for span in split_windows(run.signals.size, length)]
        )
        drifts = [(run.times[1:], run.signals.drift) for run in result.runs]
        flagged = int((scores > threshold).sum())
        is_suspect = binom.sf(flagged - 1, len(scores), detector.false_alarms) <= detector.false_alarms * (1 + 1e-9)
        detail = (
            f"{flagged} of {len(scores)} sequences above the threshold of {threshold:.3g}, highest {scores.max():.3g}"
        )
        statistics = float(scores.max()), threshold, flagged, len(scores)
        trace = Trace(drifts, midpoints, scores, threshold)
        return cls(video, "suspect" if is_suspect else "not flagged", detail, *statistics, trace)

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "trace"}

    def __str__(self) -> str:
        return f"{self.video}: {self.answer} ({self.detail})"
