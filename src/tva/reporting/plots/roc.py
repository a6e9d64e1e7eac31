"""Each attack's ROC curve, in a panel for each attack detector."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tva.reporting import views
from tva.reporting.panels import CONTROL_COLOURS, add_legend, assign_colours, assign_markers, create_detector_panels
from tva.study import report


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure, panels = create_detector_panels(rows)
    palette, markers = assign_colours(rows.attack, settings), assign_markers(rows.attack)
    for axes, scores, _ in panels:
        axes.plot([0, 100], [0, 100], color=CONTROL_COLOURS["noise"], linewidth=0.6, linestyle=":")
        points = views.select_main_condition(scores).dropna(subset="false_alarm_rate")
        for index, (attack, curve) in enumerate(points.groupby("attack", sort=False)):
            # Curves often coincide, so their markers are staggered.
            style: dict[str, Any] = {"marker": markers[attack], "markersize": 4, "markevery": (index % 4, 4)}
            axes.plot(100 * curve.false_alarm_rate, 100 * curve.value, color=palette[attack], label=attack, **style)
        axes.set(xlabel="false positive rate (%)", ylabel="true positive rate (%)", xlim=(-3, 103), ylim=(-3, 103))
    return add_legend(figure, panels[0].axes)
