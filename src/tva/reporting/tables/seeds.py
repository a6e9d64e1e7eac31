"""Each victim's score as the mean and sample standard deviation over seeds."""

from functools import partial

import pandas as pd

from tva.reporting import views
from tva.reporting.tables._by_victim import build_columns, build_grid, build_victim_columns
from tva.reporting.tables._cells import PERCENT, build_number_cell, stack_defences
from tva.reporting.tables._grid import Cell, Grid
from tva.study.report import Table


def build(rows: pd.DataFrame, settings: Table) -> Grid:
    return stack_defences(rows, lambda defence_rows: _build_block(defence_rows, settings))


def _build_block(rows: pd.DataFrame, settings: Table) -> Grid:
    columns = build_columns(rows, settings, partial(build_victim_columns, build_cells=_build_cells))
    return build_grid(rows, settings, columns, ["Mean ± sample standard deviation over seeds."])


def _build_cells(rows: pd.DataFrame, metric: str, strongest: set[str]) -> dict[str, Cell]:
    return {
        attack: build_number_cell(PERCENT * values.mean(), std=PERCENT * values.std(), bold=attack in strongest)
        for attack, values in views.select_per_seed(rows, metric).groupby("attack").value
    }
