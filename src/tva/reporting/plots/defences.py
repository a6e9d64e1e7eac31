"""Each attack's score without a defence and under each one."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tva.names import UNDEFENDED
from tva.reporting import views
from tva.reporting.panels import (
    LINE_COLOUR,
    add_legend,
    assign_colours,
    assign_markers,
    compute_error_bars,
    create_panels,
)
from tva.study import report


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    names, attacks = [name for name, _ in views.group_by_defence(rows)], pd.Index(rows.attack.unique())
    figure, panels = create_panels(rows[rows.defence == UNDEFENDED], 0.9 + len(attacks) * (0.2 + 0.09 * len(names)))
    palette, markers = assign_colours(names[1:], settings) | {UNDEFENDED: LINE_COLOUR}, assign_markers(names)
    offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * 0.75 / len(names)
    for panel in panels:
        first = panel.scores.iloc[0]
        victim_rows = rows[(rows.dataset == first.dataset) & (rows.victim == first.victim)]
        for name, offset in zip(names, offsets, strict=True):
            scores = views.select_overall(victim_rows[victim_rows.defence == name], first.metric)
            positions, errors = attacks.get_indexer(scores.attack) + offset, 100 * np.array(compute_error_bars(scores))
            style: dict[str, Any] = {"fmt": markers[name], "color": palette[name], "markersize": 4, "elinewidth": 0.8}
            panel.axes.errorbar(100 * scores.value, positions, xerr=errors, label=name, **style)
        panel.axes.set_yticks(range(len(attacks)), attacks)
        panel.axes.set(xlabel=panel.metric_label, ylim=(len(attacks) - 0.5, -0.5))
        panel.axes.grid(visible=False, axis="y")
    return add_legend(figure, panels[0].axes, title="defence")
