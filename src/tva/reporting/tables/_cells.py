"""Cells, blocks and legend sentences built from result rows, shared by all layouts."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from tva.names import UNDEFENDED
from tva.reporting import views
from tva.reporting.tables._grid import Cell, Grid, stack_grids

PERCENT = 100
SUCCESS_RATE_LEGEND = "Success rate: the fraction of clean-correct answers that turn wrong; undefined if there is none."
QUESTIONS_LEGEND = "Blank: uniform grey video. An unparsed reply counts as wrong."


def find_strongest(scores: pd.DataFrame, metric: str) -> set[str]:
    values = scores.set_index("attack").value.drop(views.CONTROLS, errors="ignore").round(10)
    return set(values.index[values == (values.max() if metric == "success_rate" else values.min())])


def build_estimate_cell(row: Any, scale: int, format_spec: str = ".2f", *, bold: bool = False) -> Cell:
    value, low, high = scale * row.value, scale * row.ci_low, scale * row.ci_high
    text = "undefined" if math.isnan(value) else "∞" if math.isinf(value) else f"{value:{format_spec}}"
    interval = "" if math.isnan(low) else f"[{low:{format_spec}}, {high:{format_spec}}]"
    return Cell(text, interval, bold, {"": value, " ci_low": low, " ci_high": high})


def build_number_cell(value: float, format_spec: str = ".2f", *, std: float = math.nan, bold: bool = False) -> Cell:
    if math.isnan(std):
        return Cell(f"{value:{format_spec}}", "", bold, {"": value})
    return Cell(f"{value:{format_spec}}", f"± {std:{format_spec}}", bold, {"": value, " sd": std})


def build_number_cells(values: pd.Series, format_spec: str = ".2f") -> dict[Any, Cell]:
    return {key: build_number_cell(value, format_spec) for key, value in values.dropna().items()}


def stack_defences(rows: pd.DataFrame, build_block: Callable[[pd.DataFrame], Grid]) -> Grid:
    """Build a block for each defence and stack them. An experiment without defences gets no block heading."""
    grids = {defence: build_block(defence_rows) for defence, defence_rows in views.group_by_defence(rows)}
    if len(grids) == 1:
        return grids[UNDEFENDED]
    stacked = stack_grids({(("defence", defence),): grid for defence, grid in grids.items()})
    return replace(stacked, notes=views.describe_datasets(rows))


def describe_intervals(rows: pd.DataFrame) -> str:
    legend = "Brackets: 95% confidence interval over videos."
    return f"Values are means over seeds. {legend}" if rows.seed.nunique() > 1 else legend
