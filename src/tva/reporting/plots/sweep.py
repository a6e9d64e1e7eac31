"""A detector's accuracy against the sequence length, or else against the fraction of attacked frames."""

import pandas as pd
from matplotlib.figure import Figure

from tva.reporting.panels import add_legend, assign_colours, assign_markers, create_detector_panels
from tva.study import report


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure, panels = create_detector_panels(rows)
    palette, markers = assign_colours(rows.attack, settings), assign_markers(rows.attack)
    by_length = rows.length.nunique() > 1
    for axes, scores, _ in panels:
        points = scores[scores.metric == "detector_accuracy"]
        if by_length:
            points = points[points.injected == points.injected.max()]
        for attack, curve in points.sort_values(["length", "injected"]).groupby("attack", sort=False):
            colour = palette[attack]
            positions = curve.length.astype(float) if by_length else 100 * curve.injected
            axes.plot(positions, 100 * curve.value, color=colour, marker=markers[attack], markersize=4, label=attack)
            axes.fill_between(positions, 100 * curve.ci_low, 100 * curve.ci_high, color=colour, alpha=0.12, lw=0)
        axes.set(xlabel="time steps in a sequence" if by_length else "attacked frames (%)", ylabel="accuracy (%)")
        if by_length:
            lengths = rows.length.dropna().unique().tolist()
            axes.set_xscale("log")
            axes.set_xticks(lengths, lengths)
            axes.minorticks_off()
    return add_legend(figure, panels[0].axes)
