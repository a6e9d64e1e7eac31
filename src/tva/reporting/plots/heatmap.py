"""The attack success rate of each attack and control on each task, with the mean over tasks in the last row."""

import pandas as pd
import seaborn as sns
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from tva.errors import TvaError
from tva.reporting import views
from tva.reporting.panels import create_panels
from tva.study import report

METRIC = "success_rate"
SEQUENTIAL_PALETTES = ("viridis", "magma", "cividis", "rocket", "mako", "flare", "crest")
# In inches.
CELL_WIDTH, CELL_HEIGHT, MARGIN = 0.48, 0.25, 1.1


def build(rows: pd.DataFrame, settings: report.Figure) -> Figure:
    rows = rows[rows.dataset.isin(rows.dataset[rows.task != ""])]
    rates = rows[rows.metric == METRIC]
    if rates.empty:
        raise TvaError("a `heatmap` figure needs attack success rates on questions, and this experiment has none")
    height = MARGIN + CELL_HEIGHT * rates.groupby("dataset").task.nunique().max()
    figure, panels = create_panels(rows, height, METRIC, MARGIN + CELL_WIDTH * rates.attack.nunique())
    for panel in panels:
        scores, axes = views.select_per_task(panel.victim_rows, METRIC), panel.axes
        tasks = [task for task in scores.task.unique() if task]
        cells = 100 * scores.pivot(index="task", columns="attack", values="value")
        cells = cells.loc[[*tasks, ""], scores.attack.unique()]
        sns.heatmap(
            cells,
            vmin=0,
            vmax=100,
            cmap=_build_colour_map(settings),
            annot=True,
            fmt=".0f",
            linewidths=0.5,
            xticklabels=True,
            yticklabels=[*tasks, views.AVERAGE_LABEL],
            cbar_kws={"label": "attack success rate (%)", "aspect": 5 + len(tasks)},
            ax=axes,
        )
        axes.axhline(len(tasks), color="white", linewidth=4)
        axes.set_xticks(axes.get_xticks(), cells.columns, rotation=40, ha="right", rotation_mode="anchor")
        axes.tick_params(axis="y", labelrotation=0)
        axes.set(xlabel="", ylabel="")
        axes.grid(False)
    figure.supxlabel("An empty cell is undefined: no answer on clean video was correct.", fontsize="small")
    return figure


def _build_colour_map(settings: report.Figure) -> Colormap:
    """Return a sequential palette unchanged, and for any other palette, shades of its first colour."""
    if settings.palette in SEQUENTIAL_PALETTES:
        return sns.color_palette(settings.palette, as_cmap=True)
    palette = settings.palette if isinstance(settings.palette, str) else list(settings.palette)
    return sns.light_palette(sns.color_palette(palette)[0], as_cmap=True)
