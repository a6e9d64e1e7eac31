"""Each attack's score against epsilon, or against its number of passes through the surrogate."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from tva.names import CLEAN, NOISE, split_sweep_name
from tva.reporting.curves import build_curves, get_swept_setting
from tva.reporting.panels import add_legend, assign_colours, assign_markers, create_panels
from tva.study import report

DODGE_FACTOR = 1.2


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure, panels = create_panels(rows, height=3.2, panel_width=3.2)
    attacks = [split_sweep_name(name)[0] for name in rows.attack.unique()]
    palette, markers = assign_colours(attacks, settings), assign_markers(attacks)
    cost_label = "L-infinity budget (1/255)" if get_swept_setting(rows) == "epsilon" else "forward and backward passes"
    for panel in panels:
        axes, scores = panel.axes, panel.scores
        for row in scores[scores.attack.isin([CLEAN, NOISE])].itertuples():
            axes.axhline(row.value, color=palette[row.attack], linestyle="--", label=row.attack)
        curves = dict(build_curves(scores, rows[rows.dataset == scores.dataset.iloc[0]]))
        for index, (attack, curve) in enumerate(curves.items()):
            colour = palette[attack]
            axes.plot(curve.cost, curve.value, color=colour, marker=markers[attack], markersize=4, label=attack)
            # Offset the confidence intervals horizontally, so that they do not overlap.
            positions = curve.cost * DODGE_FACTOR ** ((index + 0.5) / len(curves) - 0.5)
            axes.vlines(positions, curve.ci_low, curve.ci_high, color=colour, alpha=0.35, linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.set(xlabel=cost_label, ylabel=panel.metric_label, ylim=(-2, 102))
    return add_legend(figure, panels[0].axes)
