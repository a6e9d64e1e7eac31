"""Plot videos' drift over time, beside a detector's scores."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from tva.metrics.trace import Trace
from tva.reporting.figures import STYLE
from tva.reporting.panels import LINE_COLOUR
from tva.storage.files import write_atomically

MAX_VIDEOS = 12
UNFLAGGED_COLOUR, FLAGGED_COLOUR = "#0173b2", "#d55e00"


def write_timeline(traces: Mapping[str, Trace], path: Path) -> None:
    """Plot at most MAX_VIDEOS videos, in descending order of their highest detector score."""
    videos = sorted(traces, key=lambda video: -traces[video].scores.max())[:MAX_VIDEOS]
    with plt.rc_context(STYLE):
        figure = Figure((10, 0.5 + 1.6 * len(videos)), layout="constrained")
        grid = figure.subplots(len(videos), 2, squeeze=False, sharex="row", sharey="col")
        for (drift_axes, score_axes), video in zip(grid, videos, strict=True):
            trace = traces[video]
            for times, drift in trace.drifts:
                drift_axes.plot(times, drift, color=LINE_COLOUR, linewidth=0.8)
            colours = [FLAGGED_COLOUR if score > trace.threshold else UNFLAGGED_COLOUR for score in trace.scores]
            score_axes.scatter(trace.midpoints, trace.scores, s=14, c=colours)
            score_axes.axhline(trace.threshold, color=FLAGGED_COLOUR, linestyle="--", linewidth=0.8)
            drift_axes.set_title(textwrap.fill(video, 70), loc="left", fontsize="medium")
            drift_axes.set(ylabel="drift")
            score_axes.set(ylabel="score")
        drift_axes.set(xlabel="seconds")
        drift_axes.set_ylim(bottom=0)
        score_axes.set(xlabel="seconds (dashed: the threshold)")
        if len(videos) < len(traces):
            figure.suptitle(f"The {len(videos)} highest-scoring of {len(traces)} videos")
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=150)
