"""The score's variation across seeds: a dot per seed, and the confidence interval of their mean."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from tva.reporting.panels import LINE_COLOUR, assign_colours, compute_error_bars, compute_panel_height, create_panels
from tva.study import report


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure, panels = create_panels(rows, compute_panel_height(rows) + 0.2)
    palette = assign_colours(rows.attack, settings)
    for panel in panels:
        axes, scores, seeds = panel.axes, panel.scores, panel.seed_scores
        sns.stripplot(
            seeds, x="value", y="attack", hue="attack", palette=palette, jitter=False, alpha=0.8, size=6, ax=axes
        )
        positions, errors = range(len(scores)), compute_error_bars(scores)
        axes.errorbar(scores.value, positions, xerr=errors, fmt="|", ms=11, lw=0.8, color=LINE_COLOUR, zorder=4)
        axes.set(xlabel=panel.metric_label, ylabel="")
    figure.supxlabel("Dots: seeds. Lines: their mean, with its 95% confidence interval over videos.", fontsize="small")
    return figure
