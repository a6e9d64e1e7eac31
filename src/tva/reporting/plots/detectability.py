"""Each attack's effect against the detector's AUC. Effective attacks that evade detection are at the top left."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tva.reporting import views
from tva.reporting.panels import add_legend, assign_colours, assign_markers, create_detector_panels
from tva.study import report


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    figure, panels = create_detector_panels(rows)
    palette, markers = assign_colours(rows.attack, settings), assign_markers(rows.attack)
    for axes, scores, dataset_rows in panels:
        label, effects = views.compute_attack_effect(dataset_rows)
        for auc in views.select_main_condition(scores).query("metric == 'auc'").itertuples():
            (effect,) = effects[effects.attack == auc.attack].itertuples()
            colour = palette[auc.attack]
            axes.plot([auc.ci_low, auc.ci_high], [100 * effect.value] * 2, color=colour, alpha=0.35)
            axes.plot([auc.value] * 2, [100 * effect.ci_low, 100 * effect.ci_high], color=colour, alpha=0.35)
            # Markers are hollow, because points often coincide.
            style: dict[str, Any] = {"color": colour, "fillstyle": "none", "markersize": 8, "markeredgewidth": 1.3}
            axes.plot(auc.value, 100 * effect.value, markers[auc.attack], label=auc.attack, zorder=3, **style)
        axes.axvline(0.5, color="grey", linewidth=0.6, linestyle=":")
        axes.set(xlabel="detectability (AUC)", ylabel=f"{label} (%)")
    return add_legend(figure, panels[0].axes)
