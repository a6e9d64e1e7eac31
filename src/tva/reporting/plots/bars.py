"""Each attack's score as a bar, beside the clean score and the controls."""

import pandas as pd
from matplotlib.figure import Figure

from tva.reporting.panels import assign_colours, compute_panel_height, create_panels, draw_bars
from tva.study import report


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure, panels = create_panels(rows, compute_panel_height(rows))
    palette = assign_colours(rows.attack, settings)
    for panel in panels:
        draw_bars(panel, palette, ".1f")
    return figure
