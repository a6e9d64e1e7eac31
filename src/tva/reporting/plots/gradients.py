"""Theorem 1's metric: the cosine similarity of an attack's gradient on the surrogate and on each victim."""

import pandas as pd
from matplotlib.figure import Figure

from tva.errors import TvaError
from tva.reporting.panels import LINE_COLOUR, assign_colours, compute_panel_height, create_panels, draw_bars
from tva.study import report

METRIC = "gradient_cosine"


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    cosines = rows[rows.metric == METRIC]
    if cosines.empty:
        raise TvaError("a `gradients` figure needs gradient cosines, and this experiment measured none")
    figure, panels = create_panels(rows[rows.dataset.isin(cosines.dataset)], compute_panel_height(cosines), METRIC)
    palette = assign_colours(rows.attack, settings)
    for panel in panels:
        draw_bars(panel, palette, ".3f")
        panel.axes.axvline(0, color=LINE_COLOUR, linewidth=0.8)
        panel.axes.set(xlabel=f"gradient cosine ({panel.scores.n.min()} videos)", xmargin=0.25)
        panel.axes.locator_params(axis="x", nbins=4)
    return figure
