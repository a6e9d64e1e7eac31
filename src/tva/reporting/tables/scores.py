"""Each victim's score and attack success rate, and the quality of the perturbed video."""

from collections.abc import Iterator

import pandas as pd

from tva.names import UNDEFENDED
from tva.reporting import views
from tva.reporting.tables._by_victim import build_columns, build_grid, build_victim_columns
from tva.reporting.tables._cells import SUCCESS_RATE_LEGEND, build_estimate_cell, describe_intervals, stack_defences
from tva.reporting.tables._grid import Column, Grid, build_column
from tva.study.report import Table


def build(rows: pd.DataFrame, settings: Table) -> Grid:
    return stack_defences(rows, lambda defence_rows: _build_block(defence_rows, settings))


def _build_block(rows: pd.DataFrame, settings: Table) -> Grid:
    columns = build_columns(rows, settings, _build_measured_columns)
    legend = [describe_intervals(rows)]
    if (rows.metric == "success_rate").any():
        legend.append(SUCCESS_RATE_LEGEND)
    if (rows.metric == "false_matches").any():
        legend.append("Accuracy: the fraction of a clip's pairs with the same person's other, clean clips that match.")
    return build_grid(rows, settings, columns, legend)


def _build_measured_columns(rows: pd.DataFrame, attacks: pd.Index) -> Iterator[Column]:
    yield from build_victim_columns(rows, attacks)
    if views.get_primary_metric(rows) == "average_map":
        return
    for metric in ("success_rate", "false_matches", "unparsed"):
        yield from build_victim_columns(rows, attacks, metric)
    if rows.defence.iloc[0] == UNDEFENDED:
        for metric, label, format_spec in [("psnr", "PSNR (dB)", ".2f"), ("ssim", "SSIM", ".3f")]:
            scores = views.select_overall(rows, metric).itertuples()
            cells = {row.attack: build_estimate_cell(row, 1, format_spec) for row in scores}
            yield build_column(f"{rows.dataset.iloc[0]}, quality", label, cells, attacks)
