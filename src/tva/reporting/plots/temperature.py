"""The score at each Bi-con temperature, as in the paper's Figure 4: fixed values descending, then annealed ones."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from tva.errors import TvaError
from tva.names import NOISE
from tva.reporting.panels import add_legend, assign_colours, compute_error_bars, create_panels
from tva.study import report

FIXED, ANNEALED = "fixed temperature", "annealed"


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    ticks = _build_ticks(rows)
    figure, panels = create_panels(rows, height=3.2)
    palette = assign_colours([FIXED, ANNEALED, *rows.attack[rows.temperature.isna()]], settings)
    for panel in panels:
        axes, scores = panel.axes, panel.scores
        for row in scores[scores.temperature.isna()].itertuples():
            linestyle = ":" if row.attack == NOISE else "--"
            axes.axhline(row.value, color=palette[row.attack], linestyle=linestyle, label=row.attack)
            axes.axhspan(row.ci_low, row.ci_high, color=palette[row.attack], alpha=0.12, linewidth=0)
        for schedule, points in ticks.merge(scores).groupby("schedule", sort=False):
            style = {"marker": "o"} if schedule == FIXED else {"marker": "D", "linestyle": ""}
            colour, errors = palette[schedule], compute_error_bars(points)
            sns.lineplot(points, x="position", y="value", color=colour, label=schedule, legend=False, ax=axes, **style)
            axes.errorbar(points.position, points.value, yerr=errors, fmt="none", ecolor=colour, capsize=2)
        axes.set_xticks(ticks.position, ticks.label, rotation=45, ha="right", rotation_mode="anchor")
        axes.set(xlabel="temperature", ylabel=panel.metric_label, xlim=(-0.5, len(ticks) - 0.5))
    return add_legend(figure, panels[0].axes)


def _build_ticks(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the schedule, axis position and tick label of each attack that has a temperature."""
    ticks = rows.dropna(subset="temperature").drop_duplicates("attack")
    if ticks.empty:
        raise TvaError("a `temperature` figure needs an attack with the Bi-con loss, and this experiment has none")
    ticks = ticks.assign(annealed=ticks.temperature != ticks.final_temperature)
    ticks = ticks.sort_values(["annealed", "temperature"], ascending=[True, False], ignore_index=True)
    labels = ticks.temperature.map("{:g}".format)
    labels = labels.mask(ticks.annealed, labels + ticks.final_temperature.map("→{:g}".format))
    return ticks[["attack"]].assign(
        schedule=ticks.annealed.map({False: FIXED, True: ANNEALED}),
        position=ticks.index,
        label=labels.mask(labels.duplicated(keep=False), labels + " (" + ticks.attack + ")"),
    )
