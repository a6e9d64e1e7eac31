"""Shared by the built-in figures: a subfigure per data set, a panel per victim or detector, colours and error bars."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from tva.errors import TvaError
from tva.names import BLANK, CLEAN, NOISE, UNDEFENDED
from tva.reporting import views
from tva.study import report

LINE_COLOUR = "#262626"
CONTROL_COLOURS = {CLEAN: "#6b6b6b", NOISE: "#b8b8b8", BLANK: "#dcdcdc"}
# In inches.
PANEL_WIDTH, MIN_WIDTH, MAX_WIDTH, CHARACTER_WIDTH, LINE_HEIGHT = 2.4, 6.5, 12.5, 0.075, 0.17


@dataclass(frozen=True)
class Panel:
    axes: Axes
    scores: pd.DataFrame
    """One row per attack, for this victim."""
    seed_scores: pd.DataFrame
    """One row per attack and seed."""
    victim_rows: pd.DataFrame
    metric_label: str


class DetectorPanel(NamedTuple):
    axes: Axes
    scores: pd.DataFrame
    """The rows of one attack detector."""
    dataset_rows: pd.DataFrame


def create_panels(
    rows: pd.DataFrame, height: float, metric: str | None = None, panel_width: float = PANEL_WIDTH
) -> tuple[Figure, list[Panel]]:
    """Create a panel per victim, sized in inches, for `metric` or else each data set's primary metric in percent."""
    groups = [
        group
        for _, dataset_rows in views.group_by_dataset(rows)
        for defence, group in views.group_by_defence(dataset_rows)
        if not metric or defence == UNDEFENDED or metric in set(group.metric)
    ]
    metrics = [metric or views.get_primary_metric(group) for group in groups]
    counts = [group.victim[group.metric == name].nunique() for group, name in zip(groups, metrics, strict=True)]
    if not all(counts):
        dataset = groups[counts.index(0)].dataset.iloc[0]
        raise TvaError(f"this figure has a panel for each victim, and data set {dataset!r} has none")
    label_length = max(rows.attack.str.len().max(), rows.task.str.len().max())
    figure, grids = _create_subfigures(groups, counts, height, panel_width, CHARACTER_WIDTH * label_length)

    panels = []
    for group, name, grid in zip(groups, metrics, grids, strict=True):
        label = metric or f"{views.METRIC_LABELS[name]} (%)"
        if not metric:
            group = group.assign(**{column: 100 * group[column] for column in ("value", "ci_low", "ci_high")})
        victims = views.select_overall(group, name).groupby("victim", sort=False)
        for axes, (victim, scores) in zip(grid, victims, strict=True):
            axes.set_title(textwrap.fill(views.format_victim(victim), 26), fontweight="bold")
            victim_rows = group[group.victim == victim]
            panels.append(Panel(axes, scores, views.select_per_seed(victim_rows, name), victim_rows, label))
    return figure, panels


def create_detector_panels(rows: pd.DataFrame) -> tuple[Figure, list[DetectorPanel]]:
    groups = [group for _, group in views.group_by_dataset(rows)]
    counts = [len(list(views.group_by_detector(group))) for group in groups]
    figure, grids = _create_subfigures(groups, counts, height=3.4, panel_width=3, margin=0)
    panels = []
    for group, grid in zip(groups, grids, strict=True):
        for axes, (detector, scores) in zip(grid, views.group_by_detector(group), strict=True):
            axes.set_title(textwrap.fill(detector, 26), fontweight="bold")
            panels.append(DetectorPanel(axes, scores, group))
    return figure, panels


def _create_subfigures(
    groups: list[pd.DataFrame], panel_counts: list[int], height: float, panel_width: float, margin: float
) -> tuple[Figure, list[list[Axes]]]:
    """Create a captioned subfigure for each group of rows, and return the empty axes of each."""
    max_columns = max(1, int(MAX_WIDTH / panel_width))
    width = max(MIN_WIDTH, panel_width * min(max(panel_counts), max_columns) + margin)
    captions = [textwrap.wrap(views.describe_dataset(group), int(width / CHARACTER_WIDTH)) for group in groups]
    row_counts = [math.ceil(count / max_columns) for count in panel_counts]
    heights = [count * height + LINE_HEIGHT * len(caption) for count, caption in zip(row_counts, captions, strict=True)]
    figure = Figure((width, sum(heights) + 2 * LINE_HEIGHT), layout="constrained")
    subfigures = figure.subfigures(len(groups), squeeze=False, height_ratios=heights).flat

    grids = []
    for subfigure, panel_count, row_count, caption in zip(subfigures, panel_counts, row_counts, captions, strict=True):
        subfigure.suptitle("\n".join(caption), x=0.01, ha="left", fontsize="small", color=CONTROL_COLOURS[CLEAN])
        column_count = math.ceil(panel_count / row_count)
        grid = list(subfigure.subplots(row_count, column_count, squeeze=False, sharex=True, sharey=True).flat)
        for unused_axes in grid[panel_count:]:
            unused_axes.remove()
        for axes in grid[:panel_count]:
            axes.tick_params(labelbottom=True)
        grids.append(grid[:panel_count])
    return figure, grids


def add_legend(figure: Figure, axes: Axes, title: str | None = None) -> Figure:
    """Add one legend below all panels, from the labelled lines of `axes`."""
    lines, labels = axes.get_legend_handles_labels()
    column_count = max(1, int(figure.get_figwidth() / (0.7 + CHARACTER_WIDTH * max(map(len, labels)))))
    figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * (math.ceil(len(labels) / column_count) - 1))
    figure.legend(lines, labels, title=title, loc="outside lower center", ncols=column_count, frameon=False)
    return figure


def compute_panel_height(rows: pd.DataFrame) -> float:
    return 0.9 + 0.25 * rows.attack.nunique()


def assign_colours(names: Sequence[str], settings: report.Figure) -> dict[str, ColorType]:
    """Map each name to a palette colour, and the controls to greys."""
    coloured = [name for name in dict.fromkeys(names) if name not in CONTROL_COLOURS]
    palette = settings.palette if isinstance(settings.palette, str) else list(settings.palette)
    return dict(zip(coloured, cycle(sns.color_palette(palette, len(coloured))))) | CONTROL_COLOURS


def assign_markers(names: Sequence[str]) -> dict[str, str]:
    """Map each name to a marker, because palettes repeat after ten colours."""
    return dict(zip(dict.fromkeys(names), cycle("osD^vPX<>*hpd")))


def compute_error_bars(scores: pd.DataFrame) -> list[pd.Series]:
    """Return the distances from each value to the lower and upper bounds of its confidence interval."""
    return [scores.value - scores.ci_low, scores.ci_high - scores.value]


def draw_bars(panel: Panel, palette: dict[str, ColorType], format_spec: str) -> None:
    """Draw each attack's horizontal bar, confidence interval and formatted value, top to bottom."""
    axes, scores, errors = panel.axes, panel.scores, compute_error_bars(panel.scores)
    sns.barplot(scores, x="value", y="attack", hue="attack", palette=palette, errorbar=None, legend=False, ax=axes)
    axes.errorbar(scores.value, range(len(scores)), xerr=errors, fmt="none", ecolor=LINE_COLOUR, capsize=2)
    for index, row in enumerate(scores.itertuples()):
        text, position = format(row.value, format_spec), (max(row.ci_high, 0), index)
        axes.annotate(text, position, (3, 0), textcoords="offset points", va="center", fontsize="small")
    axes.set(xlabel=panel.metric_label, ylabel="", xmargin=0.18)
